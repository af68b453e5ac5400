// Shows one row of the profile: its roles, and each setting with its origin. The server has masked the secrets.

import { el, lazyDetails, iconButton } from "./dom.js";
import { counted } from "./format.js";

const isSetByUser = ({ origin }) => origin !== "default" && !origin.startsWith("shipped/");

export function rowView(row, roles, onClose) {
  const all = settings(row.config, row.origin.config);
  const userSettings = all.filter(isSetByUser);
  const rest = all.filter((each) => !isSetByUser(each));
  const keys = (role) =>
    roles
      .filter((each) => each.role === role)
      .map((each) => each.key)
      .join(", ");
  const facts = [
    ["plugin", row.name],
    ["from", row.origin.row],
    ["holds", row.plugins.map((each) => each.id).join(", ")],
    ...["disabled", "isolate", "prefix"]
      .filter((key) => row[key])
      .map((key) => [key, `${row[key]} (${row.origin[key]})`]),
    ...roles.filter((each) => each.routes).map(({ key, routes }) => ["provides", `${key}: ${routes.join(", ")}`]),
    ["wraps", keys("wraps")],
    ["uses", keys("uses")],
  ];
  return [
    el("header", el("h3.gist", row.id), iconButton("close", "Close the row", onClose)),
    el(
      "dl",
      facts.map(([name, value]) => value && [el("dt", name), el("dd", value)]),
    ),
    !all.length && el("p.note", "It has no settings."),
    rest.length > 12
      ? [table(userSettings), lazyDetails(".part", `${counted(rest.length, "setting")} as shipped`, () => table(rest))]
      : table([...userSettings, ...rest]),
  ];
}

/** List the settings. This walks the values and does not split paths, since a key such as a model id may hold a dot. */
function settings(config, origins, prefix = "") {
  return Object.entries(config ?? {}).flatMap(([key, value]) => {
    const path = prefix + key;
    if (Object.hasOwn(origins, path)) return [{ path, value, origin: origins[path] }];
    return value?.constructor === Object ? settings(value, origins, `${path}.`) : [];
  });
}

function table(lines) {
  const line = (each) =>
    el(
      isSetByUser(each) ? "tr.changed" : "tr",
      el("th", { scope: "row" }, each.path),
      el(
        "td",
        each.value === null ? "unset" : typeof each.value === "string" ? each.value : JSON.stringify(each.value),
      ),
      el("td.origin", each.origin),
    );
  return lines.length && el("table.settings", el("tbody", lines.map(line)));
}
