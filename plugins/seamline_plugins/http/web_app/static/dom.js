// Helpers that build elements. Strings only become text nodes, so a model or a tool cannot inject markup.

export const byId = (id) => document.getElementById(id);

// Control characters, and the marks that reorder text on screen.
const UNSAFE_CHARACTERS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

export function inert(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSAFE_CHARACTERS, (found) => {
    const code = found.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** Replace an element's children. Lists are flattened, and falsy values are skipped. */
export function fill(element, ...children) {
  const nodes = document.createDocumentFragment();
  for (const child of children.flat(Infinity))
    if (child) nodes.append(typeof child === "string" ? inert(child) : child);
  element.replaceChildren(nodes);
  return element;
}

/** Make an element, as in `el("p.note", {title}, "text")`. The properties are optional. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, children);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

export function iconButton(icon, title, onclick) {
  return el("button.icon", { type: "button", title, onclick }, svg("svg", {}, svg("use", { href: `#i-${icon}` })));
}

/** Make a <details> that builds its body when it is opened, since most are never opened. */
export function lazyDetails(spec, summary, makeBody) {
  const body = el("div.body");
  const details = el(`details${spec}`, el("summary", summary), body);
  details.refresh = () => details.open && fill(body, makeBody());
  details.ontoggle = details.refresh;
  return details;
}

/** Wrap `draw` so that it runs only when its data has changed. That keeps the focus and half-typed answers. */
export function whenChanged(draw) {
  let drawn;
  return (...data) => drawn !== (drawn = JSON.stringify(data)) && draw(...data);
}

/** Show `text` in an element, or hide the element if there is no text. */
export function setMessage(element, text) {
  fill(element, text).hidden = !text;
}
