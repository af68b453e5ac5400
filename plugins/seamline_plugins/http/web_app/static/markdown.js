// Markdown, which the server renders. Waiting texts are sent in batches, one request at a time.

import { pause, post } from "./api.js";
import { el, fill, iconButton } from "./dom.js";

const MAX_TEXTS = 50;
const MAX_CHARACTERS = 200_000;

const policy = window.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });
const waiting = new Set();
let isRendering = false;

export class Markdown {
  element = el("div.markdown");
  text = "";
  #blocks = []; // The HTML of each child, as the server sent it.
  #settled = 0; // How many characters of plain text are in pieces that will not change.
  #growing;

  constructor(text = "") {
    this.add(text);
  }

  add(text) {
    if (!text) return;
    this.text += text;
    waiting.add(this);
    if (!isRendering) renderAll();
  }

  /** Show rendered HTML. Unchanged blocks are kept, so a selection in them survives. */
  show(html) {
    const parsed = el("template", { innerHTML: policy ? policy.createHTML(html) : html }).content;
    const blocks = [...parsed.children].map((block) => block.outerHTML);
    let same = 0;
    while (same < blocks.length && blocks[same] === this.#blocks[same]) same++;
    for (const stale of [...this.element.childNodes].slice(same)) stale.remove();
    for (const block of [...parsed.children].slice(same)) this.element.append(decorate(block));
    this.#blocks = blocks;
    this.#settled = 0;
  }

  /** Show the text unrendered, in pieces that the browser lays out only when they are near the screen. */
  showPlain() {
    if (this.#blocks.length) fill(this.element);
    this.#blocks = [];
    this.#growing?.remove();
    const pieces = this.text.slice(this.#settled).match(/[^]{1,4000}$|[^]{2000,4000}\n|[^]{2000,4000}\s|[^]{4000}/gu);
    for (const piece of pieces) this.element.append((this.#growing = el("div.plain.piece", piece)));
    this.#settled = this.text.length - pieces.at(-1).length;
  }
}

async function renderAll() {
  isRendering = true;
  await null; // Let the other messages of a page join this batch.
  while (waiting.size) {
    const started = performance.now();
    const batch = takeBatch();
    await render(batch).catch(() => batch.forEach((each) => each.showPlain()));
    // A growing reply is rendered in full each time, so a longer reply is rendered less often.
    const isGrowing = batch.some((each) => waiting.has(each));
    await pause(isGrowing ? Math.max(50, 4 * (performance.now() - started)) : waiting.size ? 0 : 50);
  }
  isRendering = false;
}

async function render(batch) {
  if (batch[0].text.length > MAX_CHARACTERS) return batch[0].showPlain(); // Such a text is alone in its batch.
  const rendered = await post("/app/markdown", { texts: batch.map((each) => each.text) });
  batch.forEach((each, index) => each.show(rendered[index]));
}

/** Take the newest texts first, since those are on the screen. */
function takeBatch() {
  const batch = [];
  let characters = 0;
  for (const each of [...waiting].reverse().slice(0, MAX_TEXTS)) {
    if ((characters += each.text.length) > MAX_CHARACTERS && batch.length) break;
    batch.push(each);
    waiting.delete(each);
  }
  return batch;
}

function decorate(block) {
  if (block.tagName === "TABLE") return el("div.scroll-x", block);
  if (block.tagName !== "PRE" || !navigator.clipboard) return block;
  return el(
    "div.code",
    block,
    iconButton("copy", "Copy", () => navigator.clipboard.writeText(block.textContent)),
  );
}
