// The floor plan: its axes, its colours, its keys, and marking a selection on it.

const plan = one("#plan");
// All programs lie on one grid, and `at` is a cell of that. People see a position and its program.
const hasPrograms = data.programs.length > 1;
const programAt = (at) =>
  data.programs.findIndex(({ origin }) => at.every((n, axis) => n >= origin[axis] && n < origin[axis] + data.mesh[axis]));
const positionOf = (at) => pair(at.map((n, axis) => n - data.programs[programAt(at)].origin[axis]));
const inProgram = (at) => (hasPrograms ? ` in program ${programAt(at)}` : "");

const tileShapes = all("#tiles > g");
const tileAt = new Map(data.tiles.map((tile, number) => [pair(tile.at), number]));
const links = data.links.map(([from, to, load, loadText, connections], number) => {
  const kind = data.connections[connections[0]].kind === "merge" ? "merge link" : "link";
  return { number, kind, from, to, load, loadText, connections };
});
for (const connection of data.connections) connection.links = [];
for (const link of links) for (const user of link.connections) data.connections[user].links.push(link);

const shapesByPlace = new Map();
for (const kind of ["tile", "link", "site", "dead-link", "bridge", "program"]) {
  for (const shape of all(`#plan svg [data-${kind}]`)) {
    const value = shape.getAttribute(`data-${kind}`);
    // One triangle stands for all of a tile's bridges.
    for (const key of kind === "bridge" ? value.split(" ") : [value]) {
      shapesByPlace.set(`${kind} ${key}`, [...(shapesByPlace.get(`${kind} ${key}`) ?? []), shape]);
    }
  }
}
const shapesOf = (...place) => shapesByPlace.get(place.join(" ")) ?? [];
const placeAt = (at) => (tileAt.has(pair(at)) ? ["tile", tileAt.get(pair(at))] : ["site", ...at]);

// The numbers stay at the viewport's edges, and readable: where they would touch, some are left out.
function pinAxes() {
  const [svg, viewport] = [one(".viewport svg", plan), one(".viewport", plan)];
  const toScreen = svg.getScreenCTM();
  const frame = viewport.getBoundingClientRect();
  const corner = new DOMPoint(frame.left, frame.top).matrixTransform(toScreen.inverse());
  const band = data.margin / toScreen.a;
  const every = [1, 2, 5, 10, 20, 50].find((step) => step * data.pitch >= band) ?? 100;
  one("#axes").style.fontSize = `${12 / toScreen.a}px`;
  for (const [axis, across, size] of [["#x-axis", "y", "height"], ["#y-axis", "x", "width"]]) {
    const start = Math.max(corner[across], -band);
    one(`${axis} rect`).setAttribute(across, start);
    one(`${axis} rect`).setAttribute(size, band);
    all(`${axis} text`).forEach((text) => {
      text.setAttribute(across, start + band / 2);
      text.style.display = text.textContent % every ? "none" : "";
    });
  }
}
const planView = plan && makeZoomable(plan, pinAxes, () => hasPrograms && (one("#shown-program").value = ""));

// An empty text stands for all programs.
function showProgram(value) {
  one("#shown-program").value = value;
  if (value) planView.closeIn(shapesOf("program", value));
  else planView.zoom(0);
}

let colouring = "layer";
function followControls() {
  const by = one("#colouring").value;
  plan.classList.toggle("hide-links", !one("#show-links").checked);
  if (by === colouring) return;
  colouring = by;
  plan.classList.toggle("by-share", by !== "layer");
  for (const scale of all("[data-colouring]")) scale.hidden = scale.dataset.colouring !== by;
  tileShapes.forEach((shape, number) => {
    const { id, [by]: share = 0 } = data.tiles[number];
    shape.style.setProperty("--share", `${100 * share}%`);
    shape.classList.toggle("dark", share > 0.6);
    one("text", shape).textContent = by === "layer" ? id[0] : `${Math.round(100 * share)}%`;
  });
}

function pathOf(pieces, kind) {
  const path = document.createElementNS(one("#tree").namespaceURI, "path");
  path.setAttribute("d", pieces.join(""));
  path.setAttribute("class", kind);
  return path;
}

function treePath({ kind, links: steps }) {
  const lane = { cast: 8, gather: 14, merge: 0 }[kind];
  const arrows = steps.map(({ from: [x, y], to: [toX, toY] }) => {
    const [dx, dy] = [toX - x, toY - y];
    const point = (along, across) =>
      [(x + 0.5) * data.pitch + along * dx - (lane + across) * dy,
       (y + 0.5) * data.pitch + along * dy + (lane + across) * dx].join(" ");
    const tip = data.pitch - 17;
    return `M${point(17, 0)}L${point(tip, 0)}M${point(tip - 7, 5)}L${point(tip, 0)}L${point(tip - 7, -5)}`;
  });
  return pathOf(arrows, kind);
}

// Lines from the triangles that a cut leaves by to those that it enters by.
function cutPath({ ends }) {
  const [starts, stops] = ends.map((bridge) => shapesOf("bridge", bridge).map((shape) => {
    const { x, y, width, height } = boxOnPlan(shape);
    return `${x + width / 2} ${y + height / 2}`;
  }));
  // All starts meet at the first stop, so that the lines are a sum and not a product.
  return pathOf([...starts, ...stops.slice(1)].map((point) => `M${point}L${stops[0]}`), "cut");
}

// A shape's rectangle, in the plan's own units. That of a tile leaves its triangles out.
function boxOnPlan(shape) {
  const body = one("rect", shape) ?? shape;
  const { x, y, width, height } = body.getBBox();
  const { e = 0, f = 0 } = body.parentNode.transform.baseVal.consolidate()?.matrix ?? {};
  return { x: x + e, y: y + f, width, height };
}

function framePath(shape) {
  const { x, y, width, height } = boxOnPlan(shape);
  return `M${x - 3} ${y - 3}h${width + 6}v${height + 6}h${-width - 6}z`;
}

// Frame the chosen shapes, draw the trees of some connections, and dim all other tiles and links.
function mark({ chosen = [], connections = [], cuts = [], withTrees = false, program }) {
  const trees = connections.map((number) => data.connections[number]);
  const ends = trees.flatMap((tree) => [...tree.sources, ...tree.targets]).map((n) => tileShapes[n]);
  const lit = new Set([...chosen.map((shape) => shape.closest("[data-tile]")), ...ends]);
  one("#marks").setAttribute("d", chosen.map(framePath).join(""));
  for (const shape of all(".chosen", plan)) shape.classList.remove("chosen");
  for (const shape of chosen) shape.classList.add("chosen");
  for (const shape of tileShapes) shape.classList.toggle("lit", lit.has(shape));
  plan.classList.toggle("focused", chosen.length > 0 && program === undefined);
  one("#tree").replaceChildren(...trees.filter((tree) => tree.links.length).map(treePath), ...cuts.map(cutPath));
  if (program !== undefined) showProgram(`${program}`);
  else planView.reveal(withTrees ? [...ends, ...one("#tree").children] : chosen);
}

// The arrow keys go from site to site. With Shift, they go through the links that leave one.
function makePlanKeys() {
  const sites = new Map(tileShapes.map((shape, number) => [shape, data.tiles[number].at]));
  for (const shape of all("[data-site]", plan)) sites.set(shape, shape.dataset.site.split(" ").map(Number));
  const wires = [
    ...links.map(({ number, from, to }) => [shapesOf("link", number)[0], from, to]),
    ...data.deadLinks.flatMap(([a, b], number) =>
      [[a, b], [b, a]].map((ends) => [shapesOf("dead-link", number)[0], ...ends])),
  ];
  let site = tileShapes[0];

  function next(shape, { key, shiftKey }) {
    if (!STEPS[key]) return null;
    const [dx, dy] = STEPS[key];
    // A dead link has two ends, and counts from the site that it was reached from.
    const starts = wires.filter(([wire]) => wire === shape).map(([, from]) => shapesOf(...placeAt(from))[0]);
    if (!starts.includes(site)) site = starts.find(Boolean) ?? (sites.has(shape) ? shape : site);
    const [x, y] = sites.get(site);
    if (shiftKey) {
      const leaving = wires.filter(([, from, to]) => pair(from) === pair([x, y]) && pair(to) === pair([x + dx, y + dy]));
      const round = [site, ...leaving.map(([wire]) => wire)];
      return round[(Math.max(round.indexOf(shape), 0) + 1) % round.length];
    }
    // The nearest one ahead, and first of all one in line.
    const ahead = [...sites]
      .map(([other, [toX, toY]]) => [other, (toX - x) * dx + (toY - y) * dy, Math.abs((toX - x) * dy + (toY - y) * dx)])
      .filter(([, along]) => along > 0)
      .sort((a, b) => a[2] - b[2] || a[1] - b[1]);
    return ahead[0]?.[0] ?? site;
  }

  const viewport = one(".viewport", plan);
  for (const shape of [...sites.keys(), ...wires.map(([wire]) => wire)]) {
    shape.tabIndex = -1;
    shape.setAttribute("role", "button");
  }
  oneTabStop(viewport, next)(site);
  viewport.addEventListener("focusin", ({ target }) => {
    if (target !== viewport && target.matches(":focus-visible")) planView.reveal([target]);
  });
}
