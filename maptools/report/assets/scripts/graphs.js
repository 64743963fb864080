// The tabs of the graphs.

// Graphviz writes 11-unit text, so a graph opens at a scale in this range, however wide it is.
const READABLE = [1, 1.2];

function makeGraphs() {
  const [section, tabs] = [one("#graphs"), all("[data-graph]")];
  const [viewport, view] = [one(".viewport", section), makeZoomable(section)];

  function open(tab) {
    for (const other of tabs) other.setAttribute("aria-selected", other === tab);
    one("#caption").textContent = tab.dataset.caption;
    const graph = document.getElementById(tab.dataset.graph).content.cloneNode(true);
    for (const node of plan ? all(".node", graph) : []) {
      const [, kind, number] = node.id.match(/^(tile|layer|bridge)([\d_]+)$/) ?? [];
      if (kind) node.dataset[kind] = number.replaceAll("_", " ");
    }
    viewport.replaceChildren(graph);
    if (!one("svg", viewport)) return;
    view.setScale(Math.min(Math.max(view.whole()[0], READABLE[0]), READABLE[1]));
    viewport.scrollTo(0, 0);
    const topOf = (node) => node.getBoundingClientRect().top;
    const [first] = all(".node", viewport).sort((a, b) => topOf(a) - topOf(b));
    if (first) view.reveal(() => first.getBoundingClientRect());
  }

  for (const tab of tabs) tab.addEventListener("click", () => open(tab));
  makeRow(one(".tabs"), tabs);
  open(tabs[0]);
}
