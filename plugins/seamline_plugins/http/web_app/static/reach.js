// The table of powers: what the profile lets the agent do. It folds shipped lines as `seamline reach` does.

import { el, lazyDetails } from "./dom.js";
import { counted } from "./format.js";

const MAX_NAMES = 3; // Of the targets in a folded line. The others are counted.
const HEADINGS = {
  command: "Run commands",
  read: "Read",
  write: "Write",
  network: "Reach hosts",
  variable: "See variables",
  tool: "Use tools",
  model: "Send data to models",
  code: "Run code",
};
const GATES = {
  unasked: "It happens with no question",
  asks: "A person must approve it, or choose it",
  denied: "It is refused",
  unknown: "Code that declares nothing is involved. Treat it as unasked",
};
const VENDORS = "shipped/vendors.yaml";

export function reachView(powers) {
  const byKind = groupBy(mergeUsers(powers), (line) => line.kind);
  const section = (lines) => [
    el("h4", HEADINGS[lines[0].kind] ?? lines[0].kind),
    el(
      "ul",
      groupBy(lines, foldKey).map((group) => el("li", group.length > 1 ? foldedLine(group) : singleLine(group[0]))),
    ),
  ];
  const unknown = powers.filter((each) => each.gate === "unknown").length;
  const warning = unknown && ` ${counted(unknown, "unknown power")} ${unknown > 1 ? "are" : "is"} in red.`;
  return el("div.reach", el("p.note", "Lines that Seamline did not ship are in amber.", warning), byKind.map(section));
}

/** Make one line of the powers that differ only in who has them. */
function mergeUsers(powers) {
  const same = groupBy(powers, (each) => [each.kind, each.target, each.where, each.gate, originsOf(each)]);
  return same.map((group) => ({
    ...group[0],
    origins: originsOf(group[0]),
    by: join(group.map(holderOf)),
  }));
}

/** Leave out a holder that the heading or the target names already. */
const holderOf = ({ kind, by }) => !(kind === "code" || (kind === "command" && by === "commands")) && by;
const originsOf = (power) => [...new Set([power.origin, power.gate_origin])].filter(Boolean);
const isShipped = (line) => line.origins.every((origin) => origin.startsWith("shipped/"));
const isSpareRoute = (line) => line.gate === "asks" && line.origin.startsWith(VENDORS);

function foldKey(line, index) {
  if (!isShipped(line) || line.gate === "unknown") return index;
  return isSpareRoute(line) ? VENDORS : [line.gate, line.by, line.where, line.origins];
}

function singleLine(line) {
  const mark = line.gate === "unknown" ? ".unknown" : isShipped(line) ? "" : ".changed";
  return el(`div.power${mark}`, cells(targetOf(line), line));
}

function foldedLine(lines) {
  const shared = isSpareRoute(lines[0]) ? { gate: lines[0].gate, origins: [VENDORS] } : lines[0];
  const summary = el("span.power", cells(join(lines.map(targetOf), MAX_NAMES), shared));
  return lazyDetails(".folded", summary, () => lines.map(singleLine));
}

function cells(target, { where, by, gate, origins }) {
  return [
    el("span.target", target),
    el(`span.tag.${gate}`, { title: GATES[gate] }, gate),
    el("span.holder", [by && `for ${by}`, where].filter(Boolean).join(", ")),
    el("span.origin", origins.join(", ")),
  ];
}

/** A denial of "any" that is not final covers only what no other line allows. */
const targetOf = ({ target, gate, is_final }) =>
  target === "any" && gate === "denied" && !is_final ? "any other" : target;

function groupBy(items, keyOf) {
  return [...Map.groupBy(items, (item, index) => JSON.stringify(keyOf(item, index))).values()];
}

function join(words, limit = Infinity) {
  const unique = [...new Set(words.filter(Boolean))];
  if (unique.length > limit + 1) unique.splice(limit, Infinity, `${unique.length - limit} more`);
  return [unique.slice(0, -1).join(", "), unique.at(-1)].filter(Boolean).join(" and ");
}
