// A run of a session's events, drawn. Events of a type that is not named here are skipped.

import { el, folded } from "./dom.js";
import { Markdown } from "./markdown.js";
import { Step } from "./step.js";
import { ToolCard } from "./tool-card.js";
import * as views from "./views.js";
import { oneLine, sentence, spent, textOf } from "./words.js";

export const APPROVALS = { yes: "Allow once", session: "Allow for this session", no: "No" };
const REPLACEMENTS = { compaction: "Compacted: the model now has a summary of earlier messages" };

export class Conversation {
  element = el("div");
  #step;
  #asked = new Map();
  #hasTask = false; // In this turn. Plugins add messages in the user's name too.

  /** `panel` has `addRequest(seq)`, `showRequest(seq)`, `addDisplay(seq, display)` and `showDisplay(seq)`. */
  constructor(panel) {
    this.panel = panel;
  }

  get #running() {
    return [...(this.#step?.calls.values() ?? [])].filter((card) => card.isRunning);
  }

  /** Nothing is running on the server, so a turn that is open will not go on here. */
  rest() {
    if (!this.#step) return;
    for (const card of this.#running) card.mark("waiting");
    this.#step.cutOff();
    this.#step = undefined;
    this.#add(note("This turn was cut off, or is running in another process."));
  }

  take({ seq, type, data }) {
    const step = this.#step;
    switch (type) {
      case "user/message":
        if ("undo" in data) return this.#add(note(`Turn ${data.undo} was undone.`));
        this.#add(this.#hasTask && !data.steers ? forTheModel("A plugin told the model more", [data]) : message(data));
        return (this.#hasTask = true);
      case "turn/start":
        return (this.#hasTask = false);
      case "request/sent":
        return this.#request(seq, data);
      case "assistant/chunk":
        return this.#openStep(seq).take(data.chunk);
      case "assistant/message":
        return this.#openStep(seq).complete(data);
      case "request/retry":
        if (!step?.isWhole) step?.discard();
        return this.#add(
          note(`Retry ${data.attempt} of ${data.retries}, after ${data.wait.toFixed(1)} s: ${data.error.message}`),
        );
      case "tool/call":
        return step?.calls.get(data.id)?.mark("running");
      case "tool/result":
        return step?.calls.get(data.id)?.finish(data);
      case "fs/diff":
        return this.#add(change(data));
      case "user/ask":
        return this.#asked.set(seq, data);
      case "user/answer":
        return this.#add(this.#asked.has(data.ask) && answered(this.#asked.get(data.ask), data.answer));
      case "session/move":
        return this.#add(note(`This session's folder is gone, so it has moved to ${data.cwd}.`));
      case "user/display":
        return this.#display(seq, data);
      case "subagent/event":
      case "subagent/end":
        return this.#add(progress(data));
      case "history/replace":
        return this.#add(forTheModel(REPLACEMENTS[data.reason] ?? "The model's history was changed", data.messages));
      case "turn/end":
        step?.cutOff();
        this.#step = undefined;
        if (data.outcome === "aborted") return this.#add(note("Stopped."));
        return this.#add(data.error && el("p.failure", el("code", data.error.code), sentence(data.error.message)));
    }
  }

  #add(element) {
    if (element) this.element.append(element);
  }

  #request(seq, { aside }) {
    this.panel.addRequest(seq);
    if (aside) return;
    this.#hasTask = true;
    if (!this.#step?.isWhole) this.#step?.discard();
    this.#step = undefined;
    this.#openStep(seq);
  }

  #openStep(seq) {
    if (!this.#step || this.#step.isWhole) {
      this.#step = new Step(() => this.panel.showRequest(seq));
      this.#add(this.#step.element);
    }
    return this.#step;
  }

  /** What a tool shows goes to the panel. What a command shows is its answer, and stays here. */
  #display(seq, display) {
    if (!this.#running.length)
      return this.#add(el("div.shown", display.title && el("h4", display.title), views.display(display)));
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

function answered({ text, is_approval }, answer) {
  const said = answer === null ? "No answer" : is_approval ? APPROVALS[answer] : answer;
  const about = is_approval ? text.slice(text.indexOf("\n")) : text;
  const line = [el("span.name", oneLine(said, 60)), el("span.gist", oneLine(about))];
  return folded(".answered", line, () => [el("pre", text), el("h5", "answer"), el("pre", said)]);
}

function progress({ agent, event, status, usage }) {
  const line = (text) => el("p.progress", el("span.tag", agent), text);
  if (status) return line(usage?.output ? `${status}, ${spent(usage)}` : status);
  if (event.type === "tool-output" && event.is_error) return line(`✗ ${oneLine(event.text || "The call failed.")}`);
  if (event.type !== "tool-use") return;
  const card = new ToolCard(event.name, agent);
  card.describe(JSON.stringify(event.input));
  return card.element;
}

function forTheModel(words, messages) {
  const text = messages.map((each) => textOf(each.content)).join("\n\n");
  return folded(".summary", words, () => new Markdown(text).element);
}
