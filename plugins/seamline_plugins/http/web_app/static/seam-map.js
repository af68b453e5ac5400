// The seam map: for each seam, its providers on the left, its consumers on the right, and its middleware below.

import { byId, el, fill, svg } from "./dom.js";
import { rowView } from "./row.js";
import { counted } from "./format.js";

const CHIP_SPACING = 26; // A chip's height plus its gap. Connectors are drawn from this, without measuring.
const MAX_CHIPS = 4; // On each side of a seam. Further rows are collapsed.

let dump;
let selected;
let opener;
const expanded = new Set();

export function drawSeamMap(config) {
  dump = config;
  const unconnected = rows(dump.plugins).filter((row) => !rolesOf(row.id).length);
  fill(
    byId("map"),
    el("div.legend", el("span", "providers"), el("span", "seam"), el("span", "consumers")),
    Object.entries(dump.seams).map(([key, seam]) => seamGroup(key, seam)),
    unconnected.length && [
      el("h4", "Branches, and rows on no seam"),
      el(
        "div.chip-list",
        unconnected.map((row) => chip(row.id, row.isOff ? ".disabled" : "")),
      ),
    ],
    dump.warnings.map((text) => el("p.note", text)),
  );
  mark("selected", selected);
}

/** Highlight a seam that is in use, and the provider that has the route. */
export function pulse(key, route) {
  const providers = dump?.seams[key]?.providers ?? [];
  const has = (pattern) => pattern === route || (pattern.endsWith("*") && route?.startsWith(pattern.slice(0, -1)));
  const provider = providers.length === 1 ? providers[0] : providers.find((each) => each.routes.some(has));
  const group = seamGroups().find((each) => each.dataset.seam === key);
  for (const element of group?.querySelectorAll(".seam, .providers [data-row]") ?? []) {
    if ("row" in element.dataset && element.dataset.row !== provider?.id) continue;
    element.classList.add("live");
    clearTimeout(element.fading);
    element.fading = setTimeout(() => element.classList.remove("live"), 1500);
  }
}

/** Close the row's details, and return whether they were visible. */
export function closeRow() {
  if (!byId("row").checkVisibility()) return false;
  mark("selected", (selected = undefined));
  byId("row").hidden = true;
  opener.focus();
  return true;
}

function seamGroup(key, { providers, middleware, consumers }) {
  const left = chipsFor(
    `${key} providers`,
    providers.map((each) => each.id),
  );
  const right = chipsFor(`${key} consumers`, consumers);
  const height = Math.max(left.length, right.length, 1) * CHIP_SPACING;
  const group = el(
    "div.seam-group",
    { role: "group", ariaLabel: `The ${key} seam` },
    el("div.providers", { role: "group", ariaLabel: "Providers" }, left, connectors(left, height)),
    el("h3.seam", key),
    el("div.consumers", { role: "group", ariaLabel: "Consumers" }, right, connectors(right, height)),
    middleware.length && el("div.chip-list", el("span", "through"), chipsFor(`${key} middleware`, middleware)),
  );
  group.dataset.seam = key;
  return group;
}

function chipsFor(name, ids) {
  if (ids.length <= MAX_CHIPS || expanded.has(name)) return ids.map((id) => chip(id));
  const onclick = () => {
    expanded.add(name);
    drawSeamMap(dump);
    const group = seamGroups().find((each) => name.startsWith(`${each.dataset.seam} `));
    [...group.querySelectorAll("button")].find((each) => each.dataset.row === ids[MAX_CHIPS - 1]).focus();
  };
  const more = el(
    "button.chip.more",
    { onclick, title: ids.slice(MAX_CHIPS - 1).join(", ") },
    `${ids.length - MAX_CHIPS + 1} more`,
  );
  return [...ids.slice(0, MAX_CHIPS - 1).map((id) => chip(id)), more];
}

function connectors(chips, height) {
  const top = (height - (chips.length - 1) * CHIP_SPACING) / 2;
  const paths = chips.map((chip, index) => {
    const y = top + index * CHIP_SPACING;
    return svg("path", { d: `M0 ${y}C22 ${y} 14 ${height / 2} 36 ${height / 2}`, "data-row": chip.dataset.row ?? "" });
  });
  return svg("svg", { class: "connectors", width: 36, height, "aria-hidden": true }, paths);
}

function chip(id, classes = "") {
  const routes = rolesOf(id).flatMap((role) => role.routes ?? []);
  const button = el(
    `button.chip${classes}`,
    {
      title: routes.length > 1 ? `${id}: ${counted(routes.length, "route")}` : id,
      onclick: () => select(id, button),
      onpointerenter: () => mark("hovered", id),
      onpointerleave: () => mark("hovered"),
    },
    id,
  );
  button.dataset.row = id;
  return button;
}

/** Highlight every chip of a row. A row has one chip for each of its roles. */
function mark(state, id) {
  for (const each of byId("map").querySelectorAll("[data-row]")) each.classList.toggle(state, each.dataset.row === id);
}

function select(id, button) {
  mark("selected", (selected = id));
  opener = button;
  const row = rows(dump.plugins).find((each) => each.id === id);
  Object.assign(fill(byId("row"), rowView(row, rolesOf(id), closeRow)), { hidden: false, scrollTop: 0 }).focus();
  button.scrollIntoView({ block: "nearest" });
}

const seamGroups = () => [...byId("map").querySelectorAll(".seam-group")];

const rows = (tree, isOff) =>
  tree.flatMap((row) => [{ ...row, isOff: isOff || row.disabled }, ...rows(row.plugins, isOff || row.disabled)]);

function rolesOf(id) {
  return Object.entries(dump.seams).flatMap(([key, { providers, middleware, consumers }]) => [
    ...providers.filter((each) => each.id === id).map(({ routes }) => ({ role: "provides", key, routes })),
    ...(middleware.includes(id) ? [{ role: "wraps", key }] : []),
    ...(consumers.includes(id) ? [{ role: "uses", key }] : []),
  ]);
}
