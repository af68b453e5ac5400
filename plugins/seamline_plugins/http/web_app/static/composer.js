// The message box, the commands that match what is in it, and the queue. A draft outlasts a reload.

import { get } from "./api.js";
import { byId, el, fill, iconButton, whenChanged } from "./dom.js";
import { oneLine } from "./words.js";

const input = byId("input");
const hasKeys = matchMedia("(hover: hover)"); // On a phone, Enter is the only way to a new line.
let draft; // {key} in sessionStorage. The key changes when a new session gets its id.
let commands = {};

export function startComposer(onSubmit) {
  get("/api/commands").then(
    (found) => (commands = found.commands),
    () => {},
  ); // Other requests will say what is wrong.
  input.oninput = changed;
  input.onkeydown = (key) => {
    if (key.isComposing || key.keyCode === 229) return; // Safari ends the composition before it reports its Enter.
    const [first] = matching();
    if (key.key === "Tab" && !key.shiftKey && first) write(`/${first} `);
    else if (key.key === "Enter" && !key.shiftKey && !key.altKey && hasKeys.matches) byId("composer").requestSubmit();
    else return;
    key.preventDefault();
  };
  byId("composer").onsubmit = async (submit) => {
    submit.preventDefault();
    const text = input.value;
    if (!text.trim()) return;
    write("");
    const giveBack = giverToThisDraft();
    if (!(await onSubmit(text))) giveBack([text]);
  };
}

export function openDraft(session) {
  draft = { key: `draft/${session}` };
  input.value = sessionStorage[draft.key] ?? "";
  changed();
  if (hasKeys.matches) input.focus();
}

/** A new session has been given its id. */
export function moveDraft(session) {
  sessionStorage.removeItem(draft.key);
  draft.key = `draft/${session}`;
  changed();
}

/** A function that puts texts back in this session's box, even if another is on the screen by then. */
export function giverToThisDraft() {
  const own = draft;
  return (texts) => {
    const before = (typed) => [...texts, typed].filter(Boolean).join("\n\n");
    if (own.key === draft.key) write(before(input.value));
    else sessionStorage[own.key] = before(sessionStorage[own.key]);
  };
}

/** Whether there was a list to close. */
export function closeCommands() {
  const wasShown = byId("commands").hasChildNodes();
  fill(byId("commands"));
  return wasShown;
}

export const showQueue = whenChanged((queue, onWithdraw) => {
  const line = ({ id, text }) =>
    el(
      "li",
      el("span.tag", "queued"),
      el("span.gist", oneLine(text)),
      iconButton("close", "Withdraw", () => onWithdraw(id)),
    );
  fill(byId("queue"), queue.map(line));
});

function write(text) {
  input.value = text;
  changed();
  input.focus();
}

function matching() {
  return /^\/[\w-]*$/.test(input.value)
    ? Object.keys(commands).filter((name) => `/${name}`.startsWith(input.value))
    : [];
}

function changed() {
  input.style.height = "auto";
  input.style.height = `${input.scrollHeight}px`;
  const offer = (name) =>
    el("li", el("button.quiet", { onclick: () => write(`/${name} `) }, el("code", `/${name}`), commands[name]));
  fill(byId("commands"), matching().map(offer));
  try {
    sessionStorage[draft.key] = input.value;
  } catch {
    sessionStorage.removeItem(draft.key); // It is too large to keep.
  }
}
