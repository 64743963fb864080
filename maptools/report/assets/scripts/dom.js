// Finding and making elements. Names from a model reach the page as text nodes only.

const data = JSON.parse(document.getElementById("details").textContent, withRows);
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const pair = (numbers) => `(${numbers.join(", ")})`;

function element(tag, children = [], attributes = {}) {
  const made = document.createElement(tag);
  for (const child of [children].flat()) made.append(child);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// A place is a kind and some numbers, and an element names it as data-KIND="NUMBERS".
const linkTo = (kind, numbers, text) =>
  element("a", text, { href: "#plan", [`data-${kind}`]: [numbers].flat().join(" ") });
const spaced = (nodes) => nodes.flatMap((node, n) => (n ? [", ", node] : [node]));

function svgElement(tag, attributes = {}) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
