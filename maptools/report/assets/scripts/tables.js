// Tables: their keys, their sorting, and showing only the first rows of a long one.

// Laying out ten thousand rows would stall the page.
const FIRST_ROWS = 500;
const MORE_ROWS = 2000;
const SELECTING_ROW = "tr:is([data-layer], [data-connection], [data-link], [data-program], [data-bridge])";

// A table's items, with the row of each and what sorts it in a column. These are rows that the page has.
const writtenRows = (table) => ({
  items: [...table.tBodies[0].rows],
  rowOf: (row) => row,
  keyOf: ({ cells }, column) => ("value" in cells[column].dataset ? Number(cells[column].dataset.value) : cells[column].textContent),
});

// Texts become their places in the alphabet, as comparing them is slow and most of them repeat.
function asNumbers(keys) {
  if (typeof keys[0] === "number") return keys;
  const sorted = [...new Set(keys)].sort(new Intl.Collator("en", { numeric: true }).compare);
  const ranks = new Map(sorted.map((text, rank) => [text, rank]));
  return keys.map((text) => ranks.get(text));
}

// A row is made only when it is shown.
function makeTable(table, { items, rowOf, keyOf } = writtenRows(table)) {
  const body = table.tBodies[0];
  const stopsOf = (row) => [...(row.matches(SELECTING_ROW) ? [row] : []), ...all("a", row)];
  const setStop = oneTabStop(body, (member, { key }) => {
    const [row, open] = [member.closest("tr"), [...body.rows].filter((other) => stopsOf(other).length)];
    const other = stepAlong(open, row, key, 1);
    return other ? stopsOf(other)[0] : stepAlong(stopsOf(row), member, key, 0);
  });
  const showMore = element("button", [], { class: "show-more" });
  let shown = FIRST_ROWS;

  // Add the rows that are missing, and return their first Tab stop.
  function fill() {
    const rows = items.slice(body.rows.length, shown).map(rowOf);
    for (const row of rows) body.append(row);
    const stops = rows.flatMap(stopsOf);
    for (const stop of stops) stop.tabIndex = -1;
    setStop(stops[0]);
    const [total, more] = [items.length, MORE_ROWS].map((count) => count.toLocaleString("en"));
    showMore.textContent = items.length - shown > MORE_ROWS ? `Show ${more} more of ${total} rows` : `Show all ${total} rows`;
    if (shown >= items.length) table.deleteTFoot();
    return stops[0];
  }

  function sortBy(header) {
    const descending = header.getAttribute("aria-sort") !== "descending";
    for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const keys = asNumbers(items.map((item) => keyOf(item, header.cellIndex)));
    const order = [...keys.keys()].sort((a, b) => (descending ? keys[b] - keys[a] : keys[a] - keys[b]));
    items = order.map((n) => items[n]);
    body.replaceChildren();
    fill();
    table.parentElement.scrollTop = 0;
  }

  body.replaceChildren();
  table.createTFoot().insertRow().append(element("td", showMore, { colspan: 99 }));
  fill();
  showMore.addEventListener("click", () => {
    shown += MORE_ROWS;
    fill()?.focus();
  });
  if (table.matches(".sortable")) {
    for (const header of all("th", table)) {
      header.append(element("button", [...header.childNodes]));
      header.addEventListener("click", () => sortBy(header));
    }
    makeRow(table.tHead, all("button", table.tHead));
  }
  return table;
}

// A table with a row for each item, whose cells are `cellsOf(item)`.
function tableOf(items, cellsOf, header = []) {
  const head = header.length ? [element("thead", element("tr", header.map((text) => element("th", text))))] : [];
  const rowOf = (item) => element("tr", cellsOf(item).map((cell) => element("td", cell)));
  return makeTable(element("table", [...head, element("tbody")]), { items, rowOf });
}
