// The floor plan: its axes, its colours, what of it is drawn, and marking a selection on it.

// The room for a program's title, above its mesh.
const TITLE_HEIGHT = 40;
// The cells whose shapes are on the page, or none if the plan is seen from afar.
let drawn = { left: 0, top: 0, right: 0, bottom: 0 };
let [markedCuts, isPainted] = [[], false];

// The numbers stay at the viewport's edges, and readable: where they would touch, some are left out.
function pinAxes() {
  const [svg, viewport] = [one(".viewport svg", plan), one(".viewport", plan)];
  const toScreen = svg.getScreenCTM();
  const frame = viewport.getBoundingClientRect();
  const corner = new DOMPoint(frame.left, frame.top).matrixTransform(toScreen.inverse());
  const band = data.margin / toScreen.a;
  const room = band * (Math.max(...data.mesh) > 100 ? 1.4 : 1);
  const every = [1, 2, 5, 10, 20, 50].find((step) => step * data.pitch >= room) ?? 100;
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

function onScreen(box) {
  const { a, e, f } = one(".viewport svg", plan).getScreenCTM();
  return new DOMRect(a * box.left + e, a * box.top + f, a * (box.right - box.left), a * (box.bottom - box.top));
}

// With one more on each side, whose links may reach into view.
function cellsInView() {
  const frame = one(".viewport", plan).getBoundingClientRect();
  const { x, y, width: side } = onScreen({ left: 0, top: 0, right: data.pitch, bottom: data.pitch });
  const [left, top] = [Math.floor((frame.left - x) / side), Math.floor((frame.top - y) / side)];
  return grown({ left, top, right: Math.ceil((frame.right - x) / side), bottom: Math.ceil((frame.bottom - y) / side) }, 1);
}

function followView() {
  pinAxes();
  const inView = cellsInView();
  const isFar = cellCount(inView) > MOST_CELLS;
  if (isFar ? !drawn : drawn && cellCount(boxAround([drawn, inView])) === cellCount(drawn)) return;
  drawn = isFar ? null : surroundings(inView);
  plan.classList.toggle("far", isFar);
  one("#bottleneck > path")?.remove();
  putOnPage(isFar ? [] : shapesWithin(drawn));
  if (isFar) one("#bottleneck").append(svgElement("path", { d: outlineOf(shapes.frame) }));
  drawMarks();
}
const planView = plan && makeZoomable(plan, followView, () => hasPrograms && (one("#shown-program").value = ""));

function reveal(listed) {
  if (listed.length) planView.reveal(() => onScreen(boxAround(listed.map(boxOf))));
}

// An empty text stands for all programs.
function showProgram(value) {
  one("#shown-program").value = value;
  if (!value) return planView.zoom(0);
  const box = boxOf(programShape(Number(value)));
  planView.closeIn(() => onScreen({ ...box, top: box.top - TITLE_HEIGHT }));
}

function changeAppearance(changes) {
  Object.assign(appearance, changes);
  isPainted = false;
  plan.classList.toggle("hide-links", !appearance.hasLinks);
  plan.classList.toggle("by-share", appearance.colouring !== "layer");
  plan.classList.toggle("focused", appearance.isDimmed);
  present.forEach(restyle);
  drawMarks();
}

function followControls() {
  const [colouring, hasLinks] = [one("#colouring").value, one("#show-links").checked];
  for (const scale of all("[data-colouring]")) scale.hidden = scale.dataset.colouring !== colouring;
  if (colouring !== appearance.colouring || hasLinks !== appearance.hasLinks) changeAppearance({ colouring, hasLinks });
}

const pathOf = (pieces, kind) => svgElement("path", { d: pieces.join(""), class: kind });

function treePath({ kind, links }) {
  const lane = { cast: 8, gather: 14, merge: 0 }[kind];
  const arrows = links.filter(({ from }) => holdsCell(drawn, from)).map(({ from: [x, y], step: [dx, dy] }) => {
    const point = (along, across) =>
      [(x + 0.5) * data.pitch + along * dx - (lane + across) * dy,
       (y + 0.5) * data.pitch + along * dy + (lane + across) * dx].join(" ");
    const tip = data.pitch - 17;
    return `M${point(17, 0)}L${point(tip, 0)}M${point(tip - 7, 5)}L${point(tip, 0)}L${point(tip - 7, -5)}`;
  });
  return arrows.length ? [pathOf(arrows, kind)] : [];
}

// Lines from the triangles that a cut leaves by to those that it enters by.
function cutPath({ ends }) {
  const [starts, stops] = ends.map((bridge) => shapesOf("bridge", bridge).map((shape) => {
    const { left, top, right, bottom } = boxOf(shape);
    return `${(left + right) / 2} ${(top + bottom) / 2}`;
  }));
  // All starts meet at the first stop, so that the lines are a sum and not a product.
  return pathOf([...starts, ...stops.slice(1)].map((point) => `M${point}L${stops[0]}`), "cut");
}

function framePath(shape) {
  const { left, top, right, bottom } = boxOf(shape);
  return `M${left - 3} ${top - 3}H${right + 3}V${bottom + 3}H${left - 3}z`;
}

function drawMarks() {
  const chosen = [...appearance.chosen];
  const framed = chosen.filter(({ kind, at }) => kind === "program" || (drawn && holdsCell(drawn, at)));
  const outline = drawn || framed.length ? "" : outlineOf(chosen);
  one("#marks").setAttribute("d", framed.map(framePath).join("") + outline);
  one("#tree").replaceChildren();
  for (const path of [...(drawn ? appearance.trees.flatMap(treePath) : []), ...markedCuts.map(cutPath)]) one("#tree").append(path);
  if (drawn || isPainted) return;
  paintFarView();
  isPainted = true;
}

// Frame the chosen shapes, draw the trees of some connections, and dim all other tiles and links.
function mark({ chosen = [], connections = [], cuts = [], withTrees = false, program }) {
  const trees = connections.map((number) => data.connections[number]);
  const ends = trees.flatMap((tree) => [...tree.sources, ...tree.targets]).map((n) => shapes.tile[n]);
  const lit = new Set([...chosen.map((shape) => shape.tile ?? shape), ...ends]);
  markedCuts = cuts;
  changeAppearance({ chosen: new Set(chosen), lit, trees, isDimmed: chosen.length > 0 && program === undefined });
  if (program !== undefined) showProgram(`${program}`);
  else reveal(withTrees ? [...ends, ...trees.flatMap(({ links }) => links.map(({ number }) => shapes.link[number]))] : chosen);
}
