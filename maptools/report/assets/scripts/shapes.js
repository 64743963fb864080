// The elements of the plan's shapes. Only those near the view are on the page, so that it stays quick.

// The most cells whose shapes are on the page. With more than these in view, a tile is too small to read.
const MOST_CELLS = 2000;
// With fewer in view, those around them are on the page too, up to this many in all.
const USUAL_CELLS = 800;
// What the controls and the selection ask for.
const appearance = { colouring: "layer", hasLinks: true, isDimmed: false, chosen: new Set(), lit: new Set(), trees: [] };
const shapeOfElement = new WeakMap();
// The shapes on the page, and those that stay there because the focus may come back to them.
let present = new Set();
const held = new Set();

function titleOf({ kind, number, at }) {
  if (kind === "tile") {
    const { id, facts } = data.tiles[number];
    const region = facts.find(([name]) => name === "its region");
    return `${pair(id)}${inProgram(at)} ${data.layers[id[0]]}${region ? `: ${region[1]}` : ""}`;
  }
  if (kind === "link") {
    const { kind: name, to, load } = data.links[number];
    return `${name} ${positionOf(at)} to ${positionOf(to)}${inProgram(at)}: ${load.text} values an image`;
  }
  if (kind === "site") return `${isDead(at) ? "dead tile" : "router"} at ${positionOf(at)}${inProgram(at)}`;
  const [a, b] = data.deadLinks[number];
  return `dead link between ${positionOf(a)} and ${positionOf(b)}${inProgram(a)}`;
}

function elementOf(shape) {
  if (shape.element) return shape.element;
  const made = document.importNode(shape.look.model, true);
  made.setAttribute("transform", `translate(${shape.x} ${shape.y})`);
  if (shape.kind !== "frame") {
    made.setAttribute(`data-${shape.kind}`, numbersOf(shape).join(" "));
    made.setAttribute("role", "button");
    made.tabIndex = -1;
    made.prepend(svgElement("title"));
    made.firstChild.textContent = titleOf(shape);
  }
  shapeOfElement.set(made, shape);
  return (shape.element = made);
}

function restyle(shape) {
  const [made, { colouring, chosen, lit }] = [shape.element, appearance];
  made.classList.toggle("chosen", chosen.has(shape));
  if (shape.kind !== "tile") return;
  made.classList.toggle("lit", lit.has(shape));
  if (shape.triangles) all("[data-bridge]", made).forEach((triangle, n) => triangle.classList.toggle("chosen", chosen.has(shape.triangles[n])));
  if ((shape.colouring ?? "layer") === colouring) return;
  shape.colouring = colouring;
  const { id, [colouring]: share = 0 } = data.tiles[shape.number];
  made.style.setProperty("--share", `${100 * share}%`);
  made.classList.toggle("dark", share > 0.6);
  one("text", made).textContent = colouring === "layer" ? id[0] : `${Math.round(100 * share)}%`;
}

// Have these shapes on the page, in their order. Those that stay are not moved, as that would take their focus.
function putOnPage(listed) {
  const wanted = new Set([...listed, ...held]);
  for (const shape of present) {
    if (wanted.has(shape)) continue;
    shape.element.remove();
    shape.element = shape.colouring = undefined;
  }
  const following = {};
  for (const shape of [...wanted].sort((a, b) => b.order - a.order)) {
    const { group } = shape.look;
    if (!present.has(shape)) {
      document.getElementById(group).insertBefore(elementOf(shape), following[group] ?? null);
      restyle(shape);
    }
    following[group] = shape.element;
  }
  present = wanted;
}

function hold(shape) {
  held.add(shape);
  if (!present.has(shape)) putOnPage(present);
  return shape.element;
}

// These boxes count cells, and end before their right and bottom.
const cellCount = ({ left, top, right, bottom }) => (right - left) * (bottom - top);
const holdsCell = ({ left, top, right, bottom }, [x, y]) => x >= left && x < right && y >= top && y < bottom;
function grown({ left, top, right, bottom }, by) {
  const [across, down] = data.sheet.map((side) => (n) => Math.min(Math.max(n, 0), side));
  return { left: across(left - by), top: down(top - by), right: across(right + by), bottom: down(bottom + by) };
}

// The cells in view and some around them, so that most moves change nothing.
function surroundings(inView) {
  let by = 0;
  while (by < USUAL_CELLS && cellCount(grown(inView, by + 1)) <= USUAL_CELLS) by++;
  return grown(inView, by);
}

function shapesWithin({ left, top, right, bottom }) {
  const found = [];
  for (let y = top; y < bottom; y++) for (let x = left; x < right; x++) found.push(...shapesIn([x, y]));
  return found;
}
