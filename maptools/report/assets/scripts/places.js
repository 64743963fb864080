// What is where on the floor plan. None of this needs an element on the page.

const plan = one("#plan");
// All programs lie on one grid, and `at` is a cell of that. People see a position and its program.
const hasPrograms = data.programs?.length > 1;
const programAt = (at) =>
  data.programs.findIndex(({ origin }) => at.every((n, axis) => n >= origin[axis] && n < origin[axis] + data.mesh[axis]));
const positionOf = (at) => pair(at.map((n, axis) => n - data.programs[programAt(at)].origin[axis]));
const inProgram = (at) => (hasPrograms ? ` in program ${programAt(at)}` : "");
// A cell as one number. There is a spare column, so that a step off the side reaches no other cell.
const cellOf = ([x, y]) => y * (data.sheet[0] + 1) + x;
const isDead = (at) => data.deadTiles.some((dead) => pair(dead) === positionOf(at));
const stepped = ([x, y], [dx, dy]) => [x + dx, y + dy];

// A box has the sides left, top, right and bottom.
function boxAround(boxes) {
  const around = { left: Infinity, top: Infinity, right: -Infinity, bottom: -Infinity };
  for (const { left, top, right, bottom } of boxes) {
    around.left = Math.min(around.left, left);
    around.top = Math.min(around.top, top);
    around.right = Math.max(around.right, right);
    around.bottom = Math.max(around.bottom, bottom);
  }
  return around;
}

// A look is an element that shapes are copies of. The box of a tile leaves its triangles out.
function lookOf(model) {
  const body = one("rect", model) ?? model;
  const [x, y, width, height] = ["x", "y", "width", "height"].map((name) => Number(body.getAttribute(name)));
  const corners = body.getAttribute("points")?.split(" ").map((point) => point.split(",").map(Number)) ?? [[x, y], [x + width, y + height]];
  const box = boxAround(corners.map(([left, top]) => ({ left, top, right: left, bottom: top })));
  return { model, body, box, group: model.dataset.group };
}
const boxOf = ({ x, y, look: { box } }) => ({ left: x + box.left, top: y + box.top, right: x + box.right, bottom: y + box.bottom });

// By kind. A shape has its number, its centre `x` and `y`, its cell `at` and its look.
const shapes = data.shapes ?? {};
const shapesByCell = new Map();
const routerTables = new Map(data.routers?.map(({ at, rows }) => [cellOf(at), rows]));
const shapesIn = (at) => shapesByCell.get(cellOf(at)) ?? [];
const siteAt = (at) => shapesIn(at).find(({ kind }) => kind === "tile" || kind === "site");
const numbersOf = ({ kind, number, at }) => (kind === "site" ? at : [number]);

function joinShapes() {
  const looks = [...one("#looks").content.firstChild.children].map(lookOf);
  let order = 0;
  for (const kind of ["link", "site", "dead-link", "tile", "frame"]) {
    shapes[kind] = shapes[kind].map(({ x, y, look }, number) => {
      const at = [Math.floor(x / data.pitch), Math.floor(y / data.pitch)];
      const shape = { kind, number, order: order++, x, y, at, look: looks[look] };
      if (!shapesByCell.get(cellOf(at))?.push(shape)) shapesByCell.set(cellOf(at), [shape]);
      return shape;
    });
  }
  for (const tile of data.tiles) [tile.connections, tile.bridges] = [[], []];
  for (const { number, sources, targets } of data.connections) {
    for (const tile of [...sources, ...targets]) data.tiles[tile].connections.push(number);
  }
  data.bridges.forEach(({ tiles }, number) => tiles.forEach((tile) => data.tiles[tile].bridges.push(number)));
  data.links.forEach((link, number) => {
    const { at, look } = shapes.link[number];
    link.number = number;
    link.kind = look.group === "merges" ? "merge link" : "link";
    link.from = at;
    link.to = stepped(at, link.step);
    for (const user of link.connections) data.connections[user].links.push(link);
  });
}
data.connections.forEach((connection, number) => Object.assign(connection, { number, links: [] }));
if (plan) joinShapes();

const linksFrom = (at) => shapesIn(at).filter(({ kind }) => kind === "link").map(({ number }) => data.links[number]);
const linksAt = (at) => [
  ...linksFrom(at),
  ...Object.values(STEPS).flatMap((step) => linksFrom(stepped(at, step))).filter(({ to }) => cellOf(to) === cellOf(at)),
].sort((a, b) => a.number - b.number);

// One triangle stands for all the bridges that enter a tile, or that leave it.
function trianglesOf(tile) {
  tile.triangles ??= all("[data-bridge]", tile.look.model).map((model) =>
    ({ ...tile, kind: "bridge", tile, look: lookOf(model), bridges: model.dataset.bridge.split(" ").map(Number) }));
  return tile.triangles;
}

function programShape(number) {
  const at = data.programs[number].origin;
  const [[x, y], [right, bottom]] = [at, data.mesh].map((cells) => cells.map((n) => n * data.pitch));
  return { kind: "program", x, y, at, look: { box: { left: 0, top: 0, right, bottom } } };
}

function shapesOf(kind, ...numbers) {
  const [number] = numbers;
  if (kind === "site") return [siteAt(numbers)];
  if (kind === "program") return [programShape(number)];
  if (kind !== "bridge") return [shapes[kind][number]];
  return data.bridges[number].tiles.flatMap((tile) => trianglesOf(shapes.tile[tile])).filter(({ bridges }) => bridges.includes(number));
}
