// Draws diffs, tables, images and the blocks of a message.

import { el } from "./dom.js";
import { Markdown } from "./markdown.js";

const MAX_LINES = 5000; // Later lines of a diff are not coloured, since each coloured line is an element.
const KINDS = { "+": ".added", "-": ".removed", "@": ".diff-meta", "[": ".diff-meta" };

export function diff(lines) {
  const coloured = lines.slice(0, MAX_LINES).map((line) => {
    const kind = /^(\+\+\+|---) (\/dev\/null|[ab]\/)/.test(line) ? ".diff-meta" : KINDS[line[0]];
    return el(`div${kind ?? ""}`, line || " ");
  });
  return el("div.diff", el("div", coloured, lines.slice(MAX_LINES).join("\n")));
}

export function image({ media_type, data }, alt = "An image") {
  return el("img.picture", { src: `data:${media_type};base64,${data}`, alt });
}

export function block(content) {
  if (content.type === "image") return image(content);
  return el("pre", content.text ?? `[${content.type}: ${content.media_type}]`);
}

export function display({ kind, text, rows, image: picture }) {
  switch (kind) {
    case "markdown":
      return new Markdown(text).element;
    case "table":
      return table(rows);
    case "diff":
      return diff(text.trimEnd().split("\n"));
    case "image":
      return image(picture, text);
  }
}

function table([heading, ...rows]) {
  const sides = heading.map((_, column) =>
    rows.every((row) => /^[-+$]?[\d.,]*%?$/.test(row[column])) ? ".right" : "",
  );
  const line = (tag, cells) =>
    el(
      "tr",
      cells.map((cell, column) => el(tag + sides[column], cell)),
    );
  return el(
    "div.scroll-x",
    el(
      "table",
      el("thead", line("th", heading)),
      el(
        "tbody",
        rows.map((row) => line("td", row)),
      ),
    ),
  );
}
