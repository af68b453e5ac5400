// The seam map: for each seam, its providers on the left, its consumers on the right, and its middleware below.

import { byId, el, fill, svg } from "./dom.js";
import { rowView } from "./row.js";
import { counted } from "./words.js";

const PITCH = 26; // The height of a row's chip. The threads are drawn from this, so nothing is measured.
const MOST = 4; // Rows on a side, before the rest are folded.

let dump;
let selected;
let opener;
const unfolded = new Set();

export function drawSeamMap(config) {
  dump = config;
  const idle = rows(dump.plugins).filter((row) => !rolesOf(row.id).length);
  fill(
    byId("map"),
    el("div.legend", el("span", "providers"), el("span", "seam"), el("span", "consumers")),
    Object.entries(dump.seams).map(([key, seam]) => band(key, seam)),
    idle.length && [
      el("h4", "Branches, and rows on no seam"),
      el(
        "div.beads",
        idle.map((row) => chip(row.id, row.isOff ? ".disabled" : "")),
      ),
    ],
    dump.warnings.map((text) => el("p.note", text)),
  );
  mark("selected", selected);
}

/** Light up a seam as it is used, with the provider that has the route. */
export function pulse(key, route) {
  const providers = dump?.seams[key]?.providers ?? [];
  const has = (pattern) => pattern === route || (pattern.endsWith("*") && route?.startsWith(pattern.slice(0, -1)));
  const provider = providers.length === 1 ? providers[0] : providers.find((each) => each.routes.some(has));
  const band = [...byId("map").querySelectorAll(".band")].find((each) => each.dataset.seam === key);
  for (const element of band?.querySelectorAll(".seam, .providers [data-row]") ?? []) {
    if ("row" in element.dataset && element.dataset.row !== provider?.id) continue;
    element.classList.add("live");
    clearTimeout(element.fading);
    element.fading = setTimeout(() => element.classList.remove("live"), 1500);
  }
}

/** Whether one was in view. */
export function closeRow() {
  if (!byId("row").checkVisibility()) return false;
  mark("selected", (selected = undefined));
  byId("row").hidden = true;
  opener.focus();
  return true;
}

function band(key, { providers, middleware, consumers }) {
  const left = side(
    `${key} providers`,
    providers.map((each) => each.id),
  );
  const right = side(`${key} consumers`, consumers);
  const height = Math.max(left.length, right.length, 1) * PITCH;
  const band = el(
    "div.band",
    { role: "group", ariaLabel: `The ${key} seam` },
    el("div.providers", { role: "group", ariaLabel: "Providers" }, left, threads(left, height)),
    el("h3.seam", key),
    el("div.consumers", { role: "group", ariaLabel: "Consumers" }, right, threads(right, height)),
    middleware.length && el("div.beads", el("span", "through"), side(`${key} middleware`, middleware)),
  );
  band.dataset.seam = key;
  return band;
}

function side(name, ids) {
  if (ids.length <= MOST || unfolded.has(name)) return ids.map((id) => chip(id));
  const onclick = () => {
    unfolded.add(name);
    drawSeamMap(dump);
    const band = [...byId("map").querySelectorAll(".band")].find((each) => name.startsWith(`${each.dataset.seam} `));
    [...band.querySelectorAll("button")].find((each) => each.dataset.row === ids[MOST - 1]).focus();
  };
  const more = el(
    "button.chip.more",
    { onclick, title: ids.slice(MOST - 1).join(", ") },
    `${ids.length - MOST + 1} more`,
  );
  return [...ids.slice(0, MOST - 1).map((id) => chip(id)), more];
}

function threads(chips, height) {
  const top = (height - (chips.length - 1) * PITCH) / 2;
  const paths = chips.map((chip, index) => {
    const y = top + index * PITCH;
    return svg("path", { d: `M0 ${y}C22 ${y} 14 ${height / 2} 36 ${height / 2}`, "data-row": chip.dataset.row ?? "" });
  });
  return svg("svg", { class: "threads", width: 36, height, "aria-hidden": true }, paths);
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

/** A row is drawn once for each part that it plays, and all light up together. */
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

const rows = (tree, isOff) =>
  tree.flatMap((row) => [{ ...row, isOff: isOff || row.disabled }, ...rows(row.plugins, isOff || row.disabled)]);

function rolesOf(id) {
  return Object.entries(dump.seams).flatMap(([key, { providers, middleware, consumers }]) => [
    ...providers.filter((each) => each.id === id).map(({ routes }) => ({ role: "provides", key, routes })),
    ...(middleware.includes(id) ? [{ role: "wraps", key }] : []),
    ...(consumers.includes(id) ? [{ role: "uses", key }] : []),
  ]);
}
