// Selecting a place, and going back.

// A click in a table leaves it only after this long, as it may be the start of a double click.
const DOUBLE_CLICK_MS = 500;
const PLACES = Object.keys(views).map((kind) => `[data-${kind}]`).join();
// The selections so far. Each remembers the element that it was made from, and how far things were scrolled.
const trail = [];
let leaving = 0;

function display(selection) {
  one("#panel").replaceChildren(...(selection?.nodes ?? []));
  mark(selection?.view ?? {});
  one("tr[aria-current]")?.removeAttribute("aria-current");
  selection?.origin.closest("tr")?.setAttribute("aria-current", "true");
}

function goToPanel() {
  one(".split", plan).scrollIntoView({ block: "nearest" });
  if (plan.offsetHeight < innerHeight) plan.scrollIntoView({ block: "nearest" });
  one("#panel h3").focus({ preventScroll: true });
}

// Undo the last `steps` selections, and return to where the earliest of them was made.
function goBack(steps) {
  clearTimeout(leaving);
  const [undone] = trail.splice(-steps, steps);
  if (!undone) return;
  display(trail.at(-1));
  one("aside").scrollTop = undone.panelTop;
  scrollTo(scrollX, undone.pageTop);
  undone.origin.closest("[tabindex], a")?.focus({ preventScroll: true });
}

function select(origin) {
  const kind = Object.keys(views).find((name) => origin.hasAttribute(`data-${name}`));
  const numbers = origin.getAttribute(`data-${kind}`).split(" ").map(Number);
  const view = views[kind](...numbers);
  const buttons = [["Back", () => goBack(1)], ["Close", () => goBack(trail.length)]].map(([text, act]) => {
    const button = element("button", text);
    button.addEventListener("click", act);
    return button;
  });
  const nodes = [element("div", buttons, { class: "steps-back" }), element("h3", view.title, { tabindex: -1 }), ...view.content];
  // The plan keeps a shape that the focus may return to.
  const shape = shapeOfElement.get(origin.closest("[role=button]"));
  if (shape) hold(shape);
  if (trail.at(-1)?.origin === origin) trail.pop();
  trail.push({ view, nodes, origin, pageTop: scrollY, panelTop: one("aside").scrollTop });
  display(trail.at(-1));
  one("aside").scrollTop = 0;
}

function onClick(event) {
  const origin = event.target.closest(PLACES) ?? pickFromFar(event);
  if (origin) event.preventDefault();
  if (endsDrag(event) || event.detail > 1) return;
  if (origin) {
    select(origin);
    if (event.detail && origin.closest(".scroll")) leaving = setTimeout(goToPanel, DOUBLE_CLICK_MS);
    else goToPanel();
  } else if (event.target.closest("#plan .viewport svg")) {
    trail.length = 0;
    display();
  }
}

function onKey(event) {
  if (event.key === "Escape") goBack(1);
  if ((event.key === "Enter" || event.key === " ") && event.target.matches(PLACES)) {
    event.preventDefault();
    select(event.target);
    goToPanel();
  }
}

function makeSelectable() {
  document.addEventListener("pointerdown", () => clearTimeout(leaving));
  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onKey);
}
