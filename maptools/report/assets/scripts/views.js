// What the panel says about each kind of place, and what is marked for it on the plan.

const LONGEST_LINE = 160;
const part = (title, items, make) => (items?.length ? [element("h4", title), make(items)] : []);
const siteLink = (at) => {
  const site = siteAt(at);
  return linkTo(site.kind, numbersOf(site), positionOf(at));
};
const layerLink = (number) => linkTo("layer", number, data.layers[number]);
const programLink = (number) => linkTo("program", number, `program ${number}`);
const arrow = (from, to) => `${positionOf(from)} → ${positionOf(to)}`;
const kindMark = (kind) => element("i", [], { class: `tree ${kind}` });
const tilesWhere = (test) => [...data.tiles.keys()].filter((number) => test(data.tiles[number]));
const tileShapesOf = (numbers) => numbers.map((number) => shapes.tile[number]);

function factTable(lines) {
  const folded = (text) => element("details", [
    element("summary", [element("span", `${text.slice(0, LONGEST_LINE / 2)}… `), `${text.length.toLocaleString("en")} characters`]),
    text,
  ]);
  const table = tableOf(lines, ([name, value]) => [name, value.length > LONGEST_LINE ? folded(value) : value]);
  table.className = "facts";
  return table;
}

const tileTable = (numbers) => tableOf(numbers, (number) => {
  const [{ id }, { at }] = [data.tiles[number], shapes.tile[number]];
  return [linkTo("tile", number, pair(id)), positionOf(at) + inProgram(at), data.layers[id[0]]];
});

// Before the route stage, a connection has no links and no channel.
const connectionTable = (numbers) => tableOf(numbers, (number) => {
  const { kind, load, links: steps, channel } = data.connections[number];
  const route = channel === null ? ["not routed", ""] : [steps.length, kind === "merge" ? "" : channel];
  return [[kindMark(kind), linkTo("connection", number, `${kind} ${number}`)], load.text, ...route];
}, ["Connection", "Load", "Links", "Channel"]);

const linkTable = (listed) => tableOf(listed, ({ number, kind, from, to, load }) =>
  [linkTo("link", number, `${kind} ${arrow(from, to)}`), load.text], ["Link", "Total load"]);

const bridgeTable = (numbers) => tableOf(numbers, (number) =>
  [linkTo("bridge", number, `bridge ${number}`), data.bridges[number].way, data.bridges[number].tensor]);

const cutTable = (cuts) => tableOf(cuts, ({ ends, programs, what, way }) =>
  [[linkTo("bridge", ends[1], what), `, over ${way}`], ...programs.map(programLink)], ["Cut", "From", "To"]);
const cutsAt = (bridges) => data.cuts.filter(({ ends }) => ends.some((end) => bridges.includes(end)));

const routerParts = (at) => [
  ...part("Links", linksAt(at), linkTable),
  ...part("Router tables", routerTables.get(cellOf(at)), (rows) => tableOf(rows, (row) => row, ["From", "Channel", "To"])),
];

// A larger copy of a picture of regions from the table of layers, with one region filled in.
const pictures = new Map(all("#layers .regions").map((svg) => [svg.id, svg]));
function regionPicture(root, region) {
  const svg = pictures.get(`regions${root}`).cloneNode(true);
  svg.removeAttribute("id");
  for (const side of ["width", "height"]) svg.setAttribute(side, 3.5 * svg.getAttribute(side));
  if (region) {
    const own = svg.appendChild(one("path", svg).cloneNode());
    own.setAttribute("d", region);
    own.setAttribute("class", "own");
  }
  return svg;
}

const views = {
  tile(number) {
    const [{ id, program, facts, config, connections, bridges, picture, region }, { at }] = [data.tiles[number], shapes.tile[number]];
    const cuts = cutsAt(bridges);
    const content = [
      element("p", element("code", layerLink(id[0]))),
      ...(hasPrograms ? [element("p", programLink(program))] : []),
      ...(region ? [regionPicture(picture, region)] : []),
      factTable(facts),
      ...part("Bridges", bridges, bridgeTable),
      ...part("Cuts", cuts, cutTable),
      ...part("Connections", connections, connectionTable),
      ...routerParts(at),
      ...part("Config", config.flat(), factTable),
    ];
    const title = `Tile ${pair(id)} at ${positionOf(at)}${inProgram(at)}`;
    return { title, chosen: shapesOf("tile", number), connections, cuts, content };
  },

  program(number) {
    const content = [
      factTable(data.programs[number].facts),
      ...part("Cuts", data.cuts.filter(({ programs }) => programs.includes(number)), cutTable),
      ...part("Tiles", tilesWhere((tile) => tile.program === number), tileTable),
    ];
    return { title: `Program ${number}`, chosen: shapesOf("program", number), program: number, content };
  },

  connection(number) {
    const { kind, load, pixels, links: steps, channel, sources, targets } = data.connections[number];
    const facts = [["load", `${load.text} values an image`]];
    if (pixels) facts.push(["pixels", pixels]);
    facts.push(channel === null ? ["route", "not routed"] : ["links", steps.length]);
    if (channel !== null && kind !== "merge") facts.push(["virtual channel", channel]);
    return {
      title: `Connection ${number}: ${kind}${inProgram(shapes.tile[sources[0]].at)}`,
      chosen: tileShapesOf(kind === "merge" ? targets : sources),
      connections: [number],
      withTrees: true,
      content: [factTable(facts), ...part("From", sources, tileTable), ...part("To", targets, tileTable),
        ...part("Its tree", steps, linkTable)],
    };
  },

  link(number) {
    const { kind, from, to, load, connections } = data.links[number];
    const facts = [["from", siteLink(from)], ["to", siteLink(to)], ["load", `${load.text} values an image`]];
    return {
      title: `${kind === "link" ? "Link" : "Merge link"} ${arrow(from, to)}${inProgram(from)}`,
      chosen: shapesOf("link", number),
      connections,
      content: [factTable(facts), ...part("Connections", connections, connectionTable)],
    };
  },

  layer(number) {
    const tiles = tilesWhere((tile) => tile.id[0] === number);
    const sent = [...data.connections.keys()].filter((n) => data.connections[n].layer === number);
    const divisions = new Set(tiles.map((tile) => data.tiles[tile].picture).filter((root) => root !== null));
    const content = [
      element("p", element("code", data.layers[number])),
      ...[...divisions].map((root) => regionPicture(root)),
      ...part("Connections that it sends", sent, connectionTable),
      ...part("Tiles", tiles, tileTable),
    ];
    return { title: `Layer ${number}`, chosen: tileShapesOf(tiles), connections: sent, content };
  },

  // A position that holds none of the mapping's tiles.
  site(...at) {
    const connections = [...new Set(linksAt(at).flatMap((link) => link.connections))];
    const says = isDead(at)
      ? "This tile cannot compute or merge, but its router can forward packets."
      : "No tile is placed here. The router forwards packets.";
    return {
      title: `${isDead(at) ? "Dead tile" : "Router"} at ${positionOf(at)}${inProgram(at)}`,
      chosen: shapesOf("site", ...at),
      connections,
      content: [element("p", says), ...part("Connections that pass", connections, connectionTable), ...routerParts(at)],
    };
  },

  "dead-link"(number) {
    const [a, b] = data.deadLinks[number];
    return {
      title: `Dead link between ${positionOf(a)} and ${positionOf(b)}${inProgram(a)}`,
      chosen: shapesOf("dead-link", number),
      content: [element("p", "This link carries nothing in either direction, on both meshes.")],
    };
  },

  bridge(...numbers) {
    const about = (number) => {
      const { way, tensor, facts, tiles } = data.bridges[number];
      return [element("h4", `Bridge ${number}, ${way}`), factTable([["tensor", tensor], ...facts]),
        ...part("Tiles", tiles, tileTable)];
    };
    const cuts = cutsAt(numbers);
    const withEnds = [...new Set([...numbers, ...cuts.flatMap(({ ends }) => ends)])];
    return {
      title: `${numbers.length > 1 ? "Bridges" : "Bridge"} ${numbers.join(", ")}`,
      chosen: withEnds.flatMap((number) => shapesOf("bridge", number)),
      cuts,
      content: [...(cuts.length ? [cutTable(cuts)] : []), ...withEnds.flatMap(about)],
    };
  },

  tie(number) {
    const { time, parts } = data.ties[number];
    const cells = ({ name, kind, number, layers }) =>
      [kind ? linkTo(kind, number, name) : name, spaced(layers.map((layer) => linkTo("layer", layer, layer)))];
    return {
      title: `${parts.length.toLocaleString("en")} parts that tie`,
      chosen: [...new Set(parts.flatMap(({ kind, number }) => (kind ? shapesOf(kind, number) : [])))],
      content: [element("p", `Each works ${time} on a frame.`), tableOf(parts, cells, ["Part", "Layers"])],
    };
  },
};
