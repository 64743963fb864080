// The arrow keys go from site to site. With Shift, they go through the links that leave one.

// The nearest site ahead, and first of all one in line.
function siteAhead({ at: [x, y] }, [dx, dy]) {
  let [best, least] = [null, Infinity];
  for (const other of [...shapes.tile, ...shapes.site]) {
    const [right, down] = [other.at[0] - x, other.at[1] - y];
    const along = right * dx + down * dy;
    const distance = Math.abs(right * dy + down * dx) * Math.max(...data.sheet) + along;
    if (along > 0 && distance < least) [best, least] = [other, distance];
  }
  return best;
}

function wiresFrom({ at }, step) {
  const [from, to] = [cellOf(at), cellOf(stepped(at, step))];
  return [
    ...linksFrom(at).filter((link) => cellOf(link.to) === to).map(({ number }) => shapes.link[number]),
    ...shapes["dead-link"].filter(({ number }) => data.deadLinks[number].every((end) => [from, to].includes(cellOf(end)))),
  ];
}

function makePlanKeys() {
  let site = shapes.tile[0];

  function next(focused, { key, shiftKey }) {
    const shape = shapeOfElement.get(focused);
    if (!STEPS[key] || !shape) return null;
    // A dead link has two ends, and counts from the site that it was reached from.
    const starts = (shape.kind === "dead-link" ? data.deadLinks[shape.number] : [shape.at]).map(siteAt);
    if (!starts.includes(site)) site = starts.find(Boolean) ?? site;
    if (!shiftKey) return hold(siteAhead(site, STEPS[key]) ?? site);
    const round = [site, ...wiresFrom(site, STEPS[key])];
    return hold(round[(Math.max(round.indexOf(shape), 0) + 1) % round.length]);
  }

  const viewport = one(".viewport", plan);
  oneTabStop(viewport, next)(hold(site));
  viewport.addEventListener("focusin", ({ target }) => {
    const shape = shapeOfElement.get(target);
    if (shape) hold(shape);
    if (shape && target.matches(":focus-visible")) reveal([shape]);
  });
}
