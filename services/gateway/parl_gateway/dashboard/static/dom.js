// Making elements. A string only ever becomes a text node or an attribute's value, never markup.

const SVG = "http://www.w3.org/2000/svg";

function build(create, spec, properties, children) {
  const [tag, ...classes] = spec.split(".");
  const element = create(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** `spec` is a tag with any classes, as in "span.muted". */
export const h = (spec, properties, ...children) =>
  build((tag) => document.createElement(tag), spec, properties, children);

export const svg = (spec, properties, ...children) =>
  build((tag) => document.createElementNS(SVG, tag), spec, properties, children);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Replaces an element's children. Lists are flattened, and false and null are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of present(children)) element.append(child);
  return element;
}

/**
 * For live data: changes only what differs, so that a click or a selection that is under way
 * survives. An element that is kept keeps its listeners, so `data-key` must name what they do.
 */
export function refill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  patch(element, fill(element.cloneNode(), children));
  if (key && !element.contains(document.activeElement)) focusOn(element, key);
}

export const focusOn = (within, key) =>
  (within.querySelector(`[data-key="${CSS.escape(key)}"]`) ?? within).focus({
    preventScroll: true,
  });

function patch(old, fresh) {
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style")
      old.style.cssText = value; // The page's policy forbids the attribute.
    else old.setAttribute(name, value);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, index) => {
    const there = olds[index];
    if (!there) old.append(child);
    else if (there.isEqualNode(child)) return;
    else if (
      child.tagName &&
      there.tagName === child.tagName &&
      there.dataset.key === child.dataset.key
    )
      patch(there, child);
    else there.replaceWith(child);
  });
  for (const extra of olds.slice(freshes.length)) extra.remove();
}

export const button = (text, onclick, kind = "", more = {}) =>
  h(`button${kind}`, { type: "button", "data-key": text, onclick, ...more }, text);

export const field = (label, control) => h("label.field", {}, h("span", {}, label), control);

export function select(choices, chosen, properties) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", properties, choices.map(option));
}

/** A heading that ends in "#" is of a column of numbers. Each cell gets its heading as a label. */
export function table(label, headings, rows) {
  const labels = headings.map((text) => text.replace(/#$/, ""));
  const heading = (text, index) =>
    h(text.endsWith("#") ? "th.number" : "th", { scope: "col" }, labels[index]);
  for (const row of rows) for (const cell of row.cells) cell.dataset.label = labels[cell.cellIndex];
  const head = h("thead", {}, h("tr", {}, headings.map(heading)));
  return h("div.scrolls", {}, h("table", { "aria-label": label }, head, h("tbody", {}, rows)));
}

export const empty = (text) => h("p.empty", {}, text);
