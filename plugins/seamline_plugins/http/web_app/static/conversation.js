// Draws a range of a session's events. Events of other types than those named here are skipped.

import { el, lazyDetails } from "./dom.js";
import { Markdown } from "./markdown.js";
import { Step } from "./step.js";
import { ToolCard } from "./tool-card.js";
import * as views from "./views.js";
import { oneLine, capitalize, formatUsage, textOf } from "./format.js";

export const APPROVAL_LABELS = { yes: "Allow once", session: "Allow for this session", no: "No" };
const REPLACEMENTS = {
  compaction: "Compacted: the model now has a summary of earlier messages",
  constrained: "The reply above does not count, and the model's calls are now constrained",
  cut: "The context window was full, so the reply above does not count",
  fence: "The answer, without its code fence",
  image: "An image was changed for the model",
  notice: "Told to the model",
};

export class Conversation {
  element = el("div");
  #step;
  #asked = new Map();
  #hasTask = false; // Whether this turn has its user's message. Plugins also add messages with the role "user".

  /** `panel` has `addRequest(seq)`, `showRequest(seq)`, `addDisplay(seq, display)` and `showDisplay(seq)`. */
  constructor(panel) {
    this.panel = panel;
  }

  get #running() {
    return [...(this.#step?.calls.values() ?? [])].filter((card) => card.isRunning);
  }

  /** Call this when the server is idle. A turn that has not ended will then never continue here. */
  onIdle() {
    if (!this.#step) return;
    for (const card of this.#running) card.mark("waiting");
    this.#step.dropPendingCalls();
    this.#step = undefined;
    this.#add(note("This turn was cut off, or is running in another process."));
  }

  onEvent({ seq, type, data }) {
    const step = this.#step;
    switch (type) {
      case "user/message":
        if ("undo" in data) return this.#add(note(`Turn ${data.undo} was undone.`));
        this.#add(this.#hasTask && !data.steers ? forModel("A plugin told the model more", [data]) : message(data));
        return (this.#hasTask = true);
      case "turn/start":
        return (this.#hasTask = false);
      case "request/sent":
        return this.#request(seq, data);
      case "assistant/chunk":
        return this.#openStep(seq).onChunk(data.chunk);
      case "assistant/message":
        return this.#openStep(seq).complete(data);
      case "request/retry":
        if (!step?.isComplete) step?.discard();
        return this.#add(
          note(`Retry ${data.attempt} of ${data.retries}, after ${data.wait.toFixed(1)} s: ${data.error.message}`),
        );
      case "tool/call":
        return step?.calls.get(data.id)?.start(data);
      case "tool/result":
        return step?.calls.get(data.id)?.finish(data);
      case "fs/diff":
        return this.#add(change(data));
      case "user/ask":
        return this.#asked.set(seq, data);
      case "user/answer":
        return this.#add(this.#asked.has(data.ask) && answerView(this.#asked.get(data.ask), data.answer));
      case "session/move":
        return this.#add(note(`This session's folder is gone, so it has moved to ${data.cwd}.`));
      case "user/display":
        return this.#display(seq, data);
      case "subagent/event":
      case "subagent/end":
        return this.#add(progress(data));
      case "history/replace":
        return this.#add(forModel(REPLACEMENTS[data.reason] ?? "The model's history was changed", data.messages));
      case "turn/end":
        step?.dropPendingCalls();
        this.#step = undefined;
        if (data.outcome === "aborted") return this.#add(note("Stopped."));
        return this.#add(data.error && el("p.failure", el("code", data.error.code), capitalize(data.error.message)));
    }
  }

  #add(element) {
    if (element) this.element.append(element);
  }

  #request(seq, { aside }) {
    this.panel.addRequest(seq);
    if (aside) return;
    this.#hasTask = true;
    if (!this.#step?.isComplete) this.#step?.discard();
    this.#step = undefined;
    this.#openStep(seq);
  }

  #openStep(seq) {
    if (!this.#step || this.#step.isComplete) {
      this.#step = new Step(() => this.panel.showRequest(seq));
      this.#add(this.#step.element);
    }
    return this.#step;
  }

  /** A tool's display goes to the panel. A command's display is the command's answer, and stays here. */
  #display(seq, display) {
    if (!this.#running.length)
      return this.#add(el("div.command-output", display.title && el("h4", display.title), views.display(display)));
    this.panel.addDisplay(seq, display);
    const onclick = () => this.panel.showDisplay(seq);
    this.#add(el("button.display-link", { onclick }, el("span.tag", display.kind), display.title || "Show"));
  }
}

const note = (text) => el("p.note", text);

function message({ content }) {
  const parts = content.map((block) => (block.type === "text" ? el("p.plain", block.text) : views.block(block)));
  return el("div.user", { role: "group", ariaLabel: "You" }, parts);
}

function change({ path, is_new, lines }) {
  const count = (sign) => lines.filter((line) => line[0] === sign).length;
  const heading = [el("span.path", path), is_new && el("span.tag", "new")];
  if (lines.at(-1) !== "[and more]") heading.push(el("ins", `+${count("+")}`), el("del", `−${count("-")}`));
  const details = el("details.change", el("summary", heading), views.diff(lines));
  return Object.assign(details, { open: lines.length <= 40 });
}

function answerView({ text, is_approval }, answer) {
  const label = answer === null ? "No answer" : is_approval ? APPROVAL_LABELS[answer] : answer;
  const about = is_approval ? text.slice(text.indexOf("\n")) : text;
  const line = [el("span.name", oneLine(label, 60)), el("span.gist", oneLine(about))];
  return lazyDetails(".answered", line, () => [el("pre", text), el("h5", "answer"), el("pre", label)]);
}

function progress({ agent, event, status, usage }) {
  const line = (text) => el("p.progress", el("span.tag", agent), text);
  if (status) return line(usage?.output ? `${status}, ${formatUsage(usage)}` : status);
  if (event.type === "tool-output" && event.is_error) return line(`✗ ${oneLine(event.text || "The call failed.")}`);
  if (event.type !== "tool-use") return;
  const card = new ToolCard(event.name, agent);
  card.describe(JSON.stringify(event.input));
  return card.element;
}

/** Draw messages that only the model was meant to read, collapsed. */
function forModel(title, messages) {
  const text = messages.map((each) => textOf(each.content)).join("\n\n");
  return lazyDetails(".summary", title, () => new Markdown(text).element);
}
