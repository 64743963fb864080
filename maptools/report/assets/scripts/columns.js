"use strict";
// Reading the tables that columns.py stores by column.

function valuesOf(column) {
  if (column.values) return valuesOf(column.picks).map((pick) => column.values[pick]);
  if (column.sizes) {
    const items = valuesOf(column.items);
    let end = 0;
    return valuesOf(column.sizes).map((size) => items.slice(end, (end += size)));
  }
  if (column.words) {
    const between = valuesOf(column.between);
    return valuesOf(column.words).map((words, row) => words.map((word, n) => word + (between[row][n] ?? "")).join(""));
  }
  const [bytes, { width }] = [atob(column.bytes), column];
  const numbers = [];
  for (let start = 0; start < bytes.length; start += width) {
    let number = 0;
    for (let at = start + width - 1; at >= start; at--) number = number * 256 + bytes.charCodeAt(at);
    numbers.push(number);
  }
  return numbers;
}

// For JSON.parse: a table becomes an object for each row.
function withRows(key, value) {
  if (!value?.columns) return value;
  const rows = [];
  for (const [name, column] of Object.entries(value.columns)) {
    valuesOf(column).forEach((cell, row) => ((rows[row] ??= {})[name] = cell));
  }
  return rows;
}
