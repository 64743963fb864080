// The plan from so far that a tile is a few pixels: one picture in place of all its shapes.

// A cell's pixels in the picture, and the side of a picture above which it gets half as many.
const [CELL_PIXELS, LARGE_PICTURE] = [8, 2560];
// Tiles are drawn this much larger on each side, or their colours would be lost between the links.
const TILE_RIM = 8;
const farPicture = element("canvas");
let pixels = null;

const channelsOf = (colour) => (colour[0] === "#" ? colour.match(/\w\w/g).map((hex) => parseInt(hex, 16)) : colour.match(/\d+/g).map(Number));
const mixed = (from, to, share) => from.map((channel, n) => Math.round(channel + (to[n] - channel) * share));
// A colour on white, as the four bytes of a pixel.
const asPixel = (channels, opacity = 1) => new Uint32Array(Uint8Array.of(...mixed([255, 255, 255], channels, opacity), 255).buffer)[0];

// Each colour is worked out once.
function remembered(make) {
  const known = new Map();
  return (key) => known.get(key) ?? known.set(key, make(key)).get(key);
}

function paintFarView() {
  const { colouring, hasLinks, isDimmed, chosen, lit, trees } = appearance;
  const perCell = Math.max(...data.sheet) * CELL_PIXELS > LARGE_PICTURE ? CELL_PIXELS / 2 : CELL_PIXELS;
  if (!pixels) {
    [farPicture.width, farPicture.height] = data.sheet.map((cells) => cells * perCell);
    pixels = new ImageData(farPicture.width, farPicture.height);
  }
  const [picture, { width }, scale] = [new Uint32Array(pixels.data.buffer).fill(0), pixels, perCell / data.pitch];
  function paint({ x, y, look: { box } }, pixel, rim = 0) {
    const [left, top] = [Math.round((x + box.left - rim) * scale), Math.round((y + box.top - rim) * scale)];
    const right = Math.max(Math.round((x + box.right + rim) * scale), left + 1);
    const bottom = Math.max(Math.round((y + box.bottom + rim) * scale), top + 1);
    for (let row = top; row < bottom; row++) for (let at = row * width + left; at < row * width + right; at++) picture[at] = pixel;
  }

  // The opacities are those that report.css gives the shapes.
  const inks = (channelsFor, opacities) => opacities.map((opacity) => remembered((key) => asPixel(channelsFor(key), opacity)));
  const fillOf = (look) => channelsOf(look.body.getAttribute("fill"));
  const ends = [0, 1].map((end) => channelsOf(getComputedStyle(plan).getPropertyValue(`--share-${end}`).trim()));
  const byLayer = colouring === "layer";
  const linkInks = {
    merges: inks(byLayer ? fillOf : () => channelsOf("#b9c2cf"), [0.38, 0.12]),
    links: inks(fillOf, [1, 0.12]),
  };
  function paintLinks(group) {
    for (const shape of shapes.link) {
      if (shape.look.group !== group || (group === "links" && !hasLinks && !chosen.has(shape))) continue;
      paint(shape, linkInks[group][Number(isDimmed && !chosen.has(shape))](shape.look));
    }
  }
  const tileInks = inks(byLayer ? fillOf : (share) => mixed(...ends, share), [1, 0.25]);
  const tileInk = (shape) => tileInks[Number(isDimmed && !lit.has(shape))](byLayer ? shape.look : data.tiles[shape.number][colouring]);

  paintLinks("merges");
  for (const shape of shapes.tile) paint(shape, tileInk(shape), TILE_RIM);
  paintLinks("links");
  const otherInk = remembered(({ model }) => asPixel(channelsOf(one("path", model)?.getAttribute("stroke") ?? "#d5dae2")));
  for (const shape of [...shapes.site, ...shapes["dead-link"]]) paint(shape, otherInk(shape.look));
  const treeInk = remembered((kind) => asPixel(channelsOf(getComputedStyle(one(`.key .${kind}`)).color), kind === "merge" ? 0.5 : 1));
  for (const { kind, links } of trees.toSorted((a, b) => (b.kind === "merge") - (a.kind === "merge"))) {
    for (const { number } of links) paint(shapes.link[number], treeInk(kind));
  }
  for (const shape of shapes.tile) paint(shape, tileInk(shape));
  farPicture.getContext("2d").putImageData(pixels, 0, 0);
}

// A path around the cells of some shapes. From afar it stands for a frame around each.
function outlineOf(listed) {
  const [cells, side] = [new Map(listed.map(({ at }) => [cellOf(at), at])), data.pitch];
  const pieces = [];
  for (const at of cells.values()) {
    for (const [dx, dy] of Object.values(STEPS)) {
      if (!cells.has(cellOf([at[0] + dx, at[1] + dy]))) pieces.push(`M${(at[0] + (dx > 0)) * side} ${(at[1] + (dy > 0)) * side}${dx ? "v" : "h"}${side}`);
    }
  }
  return pieces.join("");
}

function siteUnder({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(one(".viewport svg", plan).getScreenCTM().inverse());
  return siteAt([x, y].map((units) => Math.floor(units / data.pitch)));
}

// The element of the tile or router that a click on the picture means.
function pickFromFar(click) {
  const site = click.target === farPicture && siteUnder(click);
  return site ? hold(site) : null;
}

function makeFarView() {
  const [width, height] = data.sheet.map((cells) => cells * data.pitch);
  const holder = svgElement("foreignObject", { id: "far-view", width, height });
  holder.append(farPicture);
  one("#merges").before(holder);
  farPicture.addEventListener("pointermove", (event) => {
    const site = siteUnder(event);
    farPicture.title = site ? titleOf(site) : "";
  });
}
