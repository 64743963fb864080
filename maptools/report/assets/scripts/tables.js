// Tables: their keys, their sorting, and showing only the first rows of a long one.

// Laying out ten thousand rows would stall the page.
const FIRST_ROWS = 500;
const SELECTING_ROW = "tr:is([data-layer], [data-connection], [data-link], [data-program], [data-bridge])";

// A row is an element, or a function that makes one once it is needed.
function makeTable(table, rows = [...table.tBodies[0].rows]) {
  const body = table.tBodies[0];
  const made = (row) => (typeof row === "function" ? row() : row);
  const stopsOf = (row) => [...(row.matches(SELECTING_ROW) ? [row] : []), ...all("a", row)];
  const setStop = oneTabStop(body, (member, { key }) => {
    const [row, open] = [member.closest("tr"), [...body.rows].filter((other) => stopsOf(other).length)];
    const other = stepAlong(open, row, key, 1);
    return other ? stopsOf(other)[0] : stepAlong(stopsOf(row), member, key, 0);
  });
  const showAll = element("button", `Show all ${rows.length.toLocaleString("en")} rows`, { class: "show-all" });
  let shown = FIRST_ROWS;

  function fill() {
    rows = rows.map((row, n) => (n < shown ? made(row) : row));
    body.replaceChildren();
    for (const row of rows.slice(0, shown)) body.append(row);
    const stops = [...body.rows].flatMap(stopsOf);
    for (const stop of stops) stop.tabIndex = -1;
    setStop(stops[0]);
  }

  function sortBy(header) {
    const descending = header.getAttribute("aria-sort") !== "descending";
    for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const { compare } = new Intl.Collator("en", { numeric: true });
    const keyed = rows.map(made).map((row) => {
      const cell = row.cells[header.cellIndex];
      return [row, "value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent];
    });
    const order = ([, a], [, b]) => (typeof a === "number" ? a - b : compare(a, b));
    rows = keyed.sort((a, b) => (descending ? order(b, a) : order(a, b))).map(([row]) => row);
    fill();
    table.parentElement.scrollTop = 0;
  }

  fill();
  if (rows.length > shown) table.createTFoot().insertRow().append(element("td", showAll, { colspan: 99 }));
  showAll.addEventListener("click", () => {
    shown = rows.length;
    fill();
    table.deleteTFoot();
    stopsOf(rows[FIRST_ROWS])[0]?.focus();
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
  const rows = items.map((item) => () => element("tr", cellsOf(item).map((cell) => element("td", cell))));
  return makeTable(element("table", [...head, element("tbody")]), rows);
}
