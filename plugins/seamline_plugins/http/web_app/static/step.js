// One request to the model: the reply as it streams in, and the calls that it makes.

import { el, fill, lazyDetails, iconButton } from "./dom.js";
import { Markdown } from "./markdown.js";
import { ToolCard } from "./tool-card.js";
import { formatUsage, oneLine } from "./format.js";

export class Step {
  calls = new Map(); // By id.
  isComplete = false;
  #blocks = new Map(); // By index.

  constructor(onInspect) {
    this.button = iconButton("inspect", "What the model was sent", onInspect);
    this.element = el("section.step", this.button);
  }

  onChunk(chunk) {
    if (chunk.type === "text-delta") this.#block(chunk.index, () => new Markdown()).add(chunk.text);
    if (chunk.type === "reasoning-delta") this.#block(chunk.index, () => new Reasoning()).add(chunk.text);
    if (chunk.type === "search") this.#block(`search ${this.#blocks.size}`, () => searchLine(chunk));
    if (chunk.type === "tool-call-delta" && chunk.name) this.#block(chunk.index, () => new ToolCard(chunk.name));
  }

  /** Show the complete message. Streamed blocks that match it are kept, so that nothing flickers. */
  complete({ content, usage, searches = [], citations }) {
    const streamed = [...this.#blocks.values()];
    const blocks = content.map(({ type, id, name, text, arguments: json }) => {
      if (type === "tool-call") {
        this.calls.set(id, new ToolCard(name)).get(id).describe(json);
        return this.calls.get(id);
      }
      const Kind = type === "reasoning" ? Reasoning : Markdown;
      const found = streamed.findIndex((each) => each instanceof Kind && each.text === text);
      return text?.trim() && (found < 0 ? new Kind(text) : streamed.splice(found, 1)[0]);
    });
    blocks.unshift(...searches.map(searchLine)); // The message does not say where they came between its blocks.
    blocks.push(citations && sources(citations));
    for (const stale of streamed) stale.element.remove();
    let previous = this.button;
    for (const { element } of blocks.filter(Boolean)) {
      if (previous.nextSibling !== element) previous.after(element);
      previous = element;
    }
    if (usage) this.button.title += ` (${formatUsage(usage)})`;
    this.isComplete = true;
  }

  /** Remove the calls that were still streaming when the turn ended. */
  dropPendingCalls() {
    for (const block of this.#blocks.values()) if (block instanceof ToolCard) block.element.remove();
  }

  discard() {
    fill(this.element, this.button);
    this.#blocks.clear();
  }

  #block(index, make) {
    if (!this.#blocks.has(index)) this.element.append(this.#blocks.set(index, make()).get(index).element);
    return this.#blocks.get(index);
  }
}

function searchLine({ query, action, error }) {
  const text = `${action === "open" ? "open " : ""}${query}${error && ` (${error})`}`;
  return { element: el("p.progress.search", { title: text }, el("span.tag", "web_search"), oneLine(text)) };
}

/** List each cited page once. The link's host is shown, since a stranger wrote the title. */
function sources(citations) {
  const items = [...Map.groupBy(citations, (each) => each.url)].map(([url, ofPage]) => {
    const host = /^https?:\/\//i.test(url) && URL.parse(url)?.host;
    const title = ofPage.find((each) => each.title)?.title ?? url;
    const claims = ofPage.map((each) => each.claim).filter(Boolean);
    const link = { href: url, title: [url, ...claims].join("\n\n"), target: "_blank", rel: "noopener noreferrer" };
    return el("li", host ? [el("a", link, title), el("span.host", host)] : title);
  });
  return { element: el("div.sources", el("h5", "Sources"), el("ol", items)) };
}

class Reasoning {
  #frame;

  constructor(text = "") {
    this.text = text;
    this.element = lazyDetails(".reasoning", "Thinking", () => el("p.plain", this.text));
  }

  add(text) {
    this.text += text;
    this.#frame ??= setTimeout(() => {
      this.#frame = undefined;
      this.element.refresh();
    }, 100);
  }
}
