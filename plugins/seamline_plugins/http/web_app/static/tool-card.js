// One tool call: a line that opens to show the arguments and the result.

import { el, fill, lazyDetails } from "./dom.js";
import { block } from "./views.js";
import { counted, oneLine, textOf } from "./format.js";

export class ToolCard {
  #name = el("span.name");
  #gist = el("span.gist");
  #outcome = el("span.outcome");
  #arguments = [];
  #result;

  constructor(name, subagent) {
    fill(this.#name, name);
    const line = [subagent && el("span.tag", subagent), this.#name, this.#gist, this.#outcome];
    this.element = lazyDetails(subagent ? ".tool.delegated" : ".tool", line, () => this.#body());
    this.mark("waiting");
  }

  get isRunning() {
    return this.element.dataset.state === "running";
  }

  mark(state) {
    this.element.dataset.state = state;
  }

  /** Show the call that runs. The model may have wrapped it in another call, such as `call_tool`. */
  start({ name, arguments: json }) {
    fill(this.#name, name);
    this.describe(json);
    this.mark("running");
  }

  describe(json) {
    this.#arguments = namedArguments(json);
    fill(this.#gist, gist(Object.fromEntries(this.#arguments)));
    this.element.refresh();
  }

  finish(result) {
    this.#result = result;
    this.mark(result.is_error ? "failed" : "done");
    const text = textOf(result.content).trim();
    const lines = text.split("\n").length;
    fill(this.#outcome, result.is_error ? oneLine(text, 120) : lines > 1 && counted(lines, "line"));
    this.element.refresh();
  }

  #body() {
    const argumentViews = this.#arguments.map(([name, value]) => [
      el("h5", name),
      el("pre", typeof value === "string" ? value : JSON.stringify(value, null, 2)),
    ]);
    return [
      argumentViews,
      this.#result && [el("h5", this.#result.is_error ? "error" : "result"), this.#result.content.map(block)],
    ];
  }
}

function namedArguments(json) {
  try {
    const input = JSON.parse(json);
    if (input?.constructor === Object) return Object.entries(input);
  } catch {
    // The model's arguments may not be JSON.
  }
  return [["arguments", json]];
}

/** Summarize the most informative arguments. A model may send them in any order. */
function gist(input) {
  const mainNames = ["action", "agent", "command", "pattern", "path", "question", "title", "task"];
  const found = mainNames.filter((name) => name in input).map((name) => input[name]);
  const shown = found.length ? found.slice(0, 2) : Object.values(input).slice(0, 1);
  return oneLine(shown.map((value) => (typeof value === "string" ? value : JSON.stringify(value))).join(" "), 160);
}
