// Approvals and questions that wait for an answer. They never take the focus, so typing cannot answer them.

import { APPROVAL_LABELS } from "./conversation.js";
import { byId, el } from "./dom.js";
import { diff } from "./views.js";

const cards = new Map(); // By session and id. A waiting card is never redrawn, so it keeps what was typed in it.

export function showQuestions(session, questions, onAnswer) {
  const waiting = new Map(questions.map((question) => [`${session}/${question.id}`, question]));
  for (const [key, card] of cards) {
    if (waiting.has(key)) continue;
    if (card.contains(document.activeElement)) byId("input").focus();
    card.remove();
    cards.delete(key);
  }
  for (const [key, question] of waiting) {
    if (cards.has(key)) continue;
    cards.set(
      key,
      card(question, (answer) => onAnswer(question.id, answer)),
    );
    byId("questions").append(cards.get(key));
  }
}

function card({ text, choices, is_open, is_approval }, answer) {
  const buttons = choices.map((choice, index) => {
    // The second half of a double click would land on the next question.
    const onclick = (click) => click.detail < 2 && answer(choice);
    return el(
      is_approval && !index ? "button.primary" : "button",
      { onclick },
      is_approval ? APPROVAL_LABELS[choice] : choice,
    );
  });
  const name = { role: "group", ariaLabel: is_approval ? "Approval" : "Question" };
  return el(
    "div.question",
    name,
    is_approval ? approval(text) : el("p.plain", text),
    el("div.choices", buttons),
    (is_open || !choices.length) && freeText(answer),
  );
}

/** Draw an approval, with even the invisible characters escaped. */
function approval(text) {
  const escaped = text.replace(/\p{Cf}/gu, (found) => `\\u${found.codePointAt(0).toString(16).padStart(4, "0")}`);
  const [heading, ...lines] = escaped.split("\n").map((line) => line.replace(/^ {4}/, ""));
  return [el("p", heading), lines[1]?.startsWith("@@ ") ? diff(lines) : el("pre", lines.join("\n"))];
}

function freeText(answer) {
  const input = el("input", { placeholder: "Type an answer", ariaLabel: "Answer", required: true });
  const onsubmit = (submit) => {
    submit.preventDefault();
    answer(input.value);
  };
  return el("form.choices", { onsubmit }, input, el("button", "Answer"));
}
