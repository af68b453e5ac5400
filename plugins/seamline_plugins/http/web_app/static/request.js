// Shows the request of one step, as the provider received it.

import { el, lazyDetails, iconButton } from "./dom.js";
import { block } from "./views.js";
import { counted, oneLine, textOf } from "./format.js";

const MAX_MESSAGES = 100; // Earlier messages are collapsed into one entry.

const asJson = (value) => JSON.stringify(value, null, 2);

export function requestView(seq, request, onPrevious, onNext) {
  const { route, model, options, system, tools, messages } = request;
  const step = (icon, title, onclick) => Object.assign(iconButton(icon, title, onclick), { disabled: !onclick });
  const earlier = messages.slice(0, -MAX_MESSAGES);
  const shown = messages.slice(-MAX_MESSAGES).map(message);
  if (shown.length) shown.at(-1).open = true;
  return [
    el(
      "header",
      el("h3.gist", `${route}/${model}`),
      el("span.age", `event ${seq}`),
      step("back", "The request before", onPrevious),
      step("next", "The request after", onNext),
    ),
    Object.keys(options).length && part("Options", oneLine(JSON.stringify(options)), () => el("pre", asJson(options))),
    part("System", oneLine(system ?? ""), () => el("pre", system)),
    part(counted(tools.length, "tool"), tools.map((each) => each.name).join(", "), () => tools.map(tool)),
    el("h4", counted(messages.length, "message")),
    earlier.length && part(`${earlier.length} earlier`, "", () => earlier.map(message)),
    shown,
    el("button", { onclick: () => save(`request-${seq}.json`, asJson(request)) }, "Save as JSON"),
  ];
}

function part(name, gist, makeBody) {
  return lazyDetails(".part", [el("span.name", name), el("span.gist", gist)], makeBody);
}

function tool({ name, description, ...rest }) {
  return part(name, oneLine(description), () => [el("pre", description), el("pre", asJson(rest))]);
}

function message({ role, content, replay }) {
  const calls = content.filter((each) => each.type === "tool-call").map((each) => `→ ${each.name}`);
  return part(role, oneLine([textOf(content), ...calls].join(" ")), () => [
    content.map(labelledBlock),
    replay && [el("h5", "replay state"), el("pre", asJson(replay))],
  ]);
}

function labelledBlock(each) {
  if (each.type === "tool-call") return [el("h5", `call ${each.id}: ${each.name}`), el("pre", each.arguments)];
  if (each.type === "tool-result")
    return [el("h5", `${each.is_error ? "error" : "result"} of ${each.id}`), each.content.map(block)];
  return [each.type !== "text" && el("h5", each.type), block(each)];
}

function save(download, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  el("a", { href, download }).click();
  URL.revokeObjectURL(href);
}
