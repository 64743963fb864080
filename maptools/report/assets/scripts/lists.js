// The page's tables of connections and of links, which are too long to be written into it.

// A column gives an item's key for sorting, and its cell if that is more than the key.
function listOf(table, kind, items, columns) {
  const headers = all("th", table);
  const shown = headers.map((header) => columns[header.dataset.column]);
  const rowOf = (item) => element("tr", shown.map(([keyOf, cellOf = keyOf], n) => {
    const cell = element("td", cellOf(item), { "data-value": keyOf(item) });
    cell.className = headers[n].className;
    return cell;
  }), plan ? { [`data-${kind}`]: item.number } : {});
  return { items, rowOf, keyOf: (item, column) => shown[column][0](item) };
}

// Before the place stage there is no plan to link to.
const placeLink = (kind, number, text) => (plan ? linkTo(kind, number, text) : text);
const amount = (name) => [(item) => item[name].value, (item) => (item[name].value ? item[name].text : "")];
const field = (name) => [(item) => item[name]];
function linkEnd(name) {
  function keyOf(link) {
    const [[x, y], [left, top]] = [link[name], data.programs[programAt(link[name])].origin];
    return (x - left) * data.mesh[1] + y - top;
  }
  return [keyOf, (link) => siteLink(link[name])];
}

const LISTS = {
  connections: (table) => listOf(table, "connection", data.connections, {
    number: field("number"),
    kind: field("kind"),
    root: [({ root }) => root, ({ root, rootName }) => placeLink("tile", root, rootName)],
    layer: [({ layer }) => layer, ({ layer }) => [placeLink("layer", layer, layer), ` ${data.layers[layer]}`]],
    others: field("others"),
    load: amount("load"),
    program: field("program"),
    pixels: field("carried"),
    links: [({ links }) => links.length],
    hopLoad: amount("hopLoad"),
    channel: [({ kind, channel }) => (kind === "merge" ? -1 : channel), ({ kind, channel }) => (kind === "merge" ? "" : channel)],
  }),

  "link-table": (table) => listOf(table, "link", data.links.toSorted((a, b) => b.load.value - a.load.value), {
    kind: field("kind"),
    program: [({ from }) => programAt(from), ({ from }) => programLink(programAt(from))],
    from: linkEnd("from"),
    to: linkEnd("to"),
    load: amount("load"),
    connections: [
      ({ connections }) => connections.length,
      ({ connections }) => spaced(connections.map((n) => linkTo("connection", n, `${data.connections[n].kind} ${n}`))),
    ],
  }),
};
