// Zooming and dragging the drawing in a section's viewport.

const MOST_SCALE = 6;
const FIT_SCALE = 2;
// In screen pixels: the room kept around a drawing, and the least movement that is a drag.
const PADDING = 28;
const LEAST_DRAG = 5;

function makeZoomable(section, onMove = () => {}, onFit = () => {}) {
  const viewport = one(".viewport", section);
  let [scale, isFitted] = [1, false];

  // The scales at which something of this size fills the viewport's width, and its height.
  const filling = ({ width, height }) =>
    [(viewport.offsetWidth - 2 * PADDING) / width, (viewport.offsetHeight - 2 * PADDING) / height];
  const whole = () => filling(one("svg", viewport).viewBox.baseVal);

  // The point (x, y) of the viewport stays where it is.
  function setScale(wanted, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
    const svg = one("svg", viewport);
    const [frame, before] = [viewport.getBoundingClientRect(), svg.getBoundingClientRect()];
    const anchor = [frame.left + x - before.left, frame.top + y - before.top];
    const next = Math.min(Math.max(wanted, Math.min(...whole(), 1) / 2), MOST_SCALE);
    svg.style.width = `${svg.viewBox.baseVal.width * next}px`;
    svg.style.height = `${svg.viewBox.baseVal.height * next}px`;
    const after = svg.getBoundingClientRect();
    viewport.scrollBy(
      after.left + (anchor[0] * next) / scale - frame.left - x,
      after.top + (anchor[1] * next) / scale - frame.top - y,
    );
    [scale, isFitted] = [next, false];
    onMove();
  }

  // A factor of 0 fits the whole drawing.
  function zoom(factor, x, y) {
    if (!one("svg", viewport)) return;
    setScale(factor ? scale * factor : Math.min(...whole(), FIT_SCALE), x, y);
    isFitted = !factor;
    if (isFitted) onFit();
  }

  // Scroll something into view, and zoom out if it needs that. `onScreen` gives its rectangle.
  function reveal(onScreen) {
    if (isFitted) return;
    const factor = Math.min(...filling(onScreen()));
    if (factor < 1) setScale(scale * factor);
    const [box, frame] = [onScreen(), viewport.getBoundingClientRect()];
    const shift = (start, size, room) =>
      start < PADDING || start + size > room ? start + size / 2 - room / 2 : 0;
    viewport.scrollBy(
      shift(box.left - frame.left, box.width, viewport.clientWidth),
      shift(box.top - frame.top, box.height, viewport.clientHeight),
    );
    onMove();
  }

  // Fill the viewport with something.
  function closeIn(onScreen) {
    setScale(Math.min(scale * Math.min(...filling(onScreen())), FIT_SCALE));
    const [box, frame] = [onScreen(), viewport.getBoundingClientRect()];
    viewport.scrollBy(
      box.left + box.width / 2 - frame.left - viewport.clientWidth / 2,
      box.top + box.height / 2 - frame.top - viewport.clientHeight / 2,
    );
    onMove();
  }

  for (const button of all("[data-zoom]", section)) {
    button.addEventListener("click", () => zoom(Number(button.dataset.zoom)));
  }
  viewport.addEventListener("keydown", (event) => {
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 }[event.key];
    if (factor !== undefined && isPlainKey(event)) zoom(factor);
  });
  viewport.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const box = viewport.getBoundingClientRect();
    zoom(Math.exp(-event.deltaY / 300), event.clientX - box.left, event.clientY - box.top);
  }, { passive: false });
  viewport.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    viewport.scrollBy(-event.movementX, -event.movementY);
  });
  viewport.addEventListener("scroll", onMove);
  addEventListener("resize", () => (isFitted ? zoom(0) : onMove()));
  return { zoom, setScale, whole, reveal, closeIn };
}

// A drag ends in a click too, which must not select anything.
let dragged = 0;
document.addEventListener("pointerdown", () => (dragged = 0));
document.addEventListener("pointermove", (event) => {
  if (event.buttons) dragged += Math.hypot(event.movementX, event.movementY);
});
const endsDrag = (click) => click.detail > 0 && dragged >= LEAST_DRAG;
