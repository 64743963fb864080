// Bringing the page to life.

for (const table of all(".sortable, #busiest")) makeTable(table, LISTS[table.id]?.(table));
if (plan) {
  makeFarView();
  planView.zoom(0);
  makePlanKeys();
  makeSelectable();
  one(".controls", plan).addEventListener("change", followControls);
  one("#shown-program")?.addEventListener("change", ({ target }) => showProgram(target.value));
  // On Back and on a reload, the browser restores the controls without a change event.
  addEventListener("pageshow", () => setTimeout(followControls));
}
makeGraphs();
