// Building elements. Strings only ever become text nodes, so nothing from a model or a tool can be markup.

export const byId = (id) => document.getElementById(id);

// Control characters, and the marks that reorder text on screen.
const ACTIVE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

export function inert(text) {
  return text.replaceAll("\r\n", "\n").replace(ACTIVE, (found) => {
    const code = found.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** Replace an element's children. Lists are flattened, and whatever is falsy is left out. */
export function fill(element, ...children) {
  const nodes = document.createDocumentFragment();
  for (const child of children.flat(Infinity))
    if (child) nodes.append(typeof child === "string" ? inert(child) : child);
  element.replaceChildren(nodes);
  return element;
}

/** `el("p.note", {title}, "text")`. The properties may be left out. */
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

/** A <details> whose body is made when it is opened, since most never are. */
export function folded(spec, summary, makeBody) {
  const body = el("div.body");
  const details = el(`details${spec}`, el("summary", summary), body);
  details.refresh = () => details.open && fill(body, makeBody());
  details.ontoggle = details.refresh;
  return details;
}

/** Draw only when the data has changed, so that focus and half-typed answers stay. */
export function whenChanged(draw) {
  let drawn;
  return (...data) => drawn !== (drawn = JSON.stringify(data)) && draw(...data);
}

export function say(element, text) {
  fill(element, text).hidden = !text;
}
