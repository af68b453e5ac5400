// The message box, its list of matching commands, and the queue. A draft survives a reload.

import { get } from "./api.js";
import { byId, el, fill, iconButton, whenChanged } from "./dom.js";
import { oneLine } from "./format.js";

const input = byId("input");
const hasKeyboard = matchMedia("(hover: hover)"); // On a phone, Enter is the only way to add a line.
let draft; // {key} in sessionStorage. The key changes when a new session gets its id.
let commands = {};

async function loadCommands() {
  const found = await get("/api/commands").catch(() => null); // Other requests will report the failure.
  if (found) commands = found.commands;
}

export function startComposer(onSubmit) {
  loadCommands();
  input.oninput = async () => {
    onInput();
    if (input.value !== "/") return;
    const before = JSON.stringify(commands);
    await loadCommands(); // An MCP server may have changed its prompts.
    if (JSON.stringify(commands) !== before) onInput();
  };
  input.onkeydown = (key) => {
    if (key.isComposing || key.keyCode === 229) return; // Safari ends a composition before it reports the Enter key.
    const [first] = matchingCommands();
    if (key.key === "Tab" && !key.shiftKey && first) write(`/${first} `);
    else if (key.key === "Enter" && !key.shiftKey && !key.altKey && hasKeyboard.matches)
      byId("composer").requestSubmit();
    else return;
    key.preventDefault();
  };
  byId("composer").onsubmit = async (submit) => {
    submit.preventDefault();
    const text = input.value;
    if (!text.trim()) return;
    write("");
    const restore = draftRestorer();
    if (!(await onSubmit(text))) restore([text]);
  };
}

export function openDraft(session) {
  draft = { key: `draft/${session}` };
  input.value = sessionStorage[draft.key] ?? "";
  onInput();
  if (hasKeyboard.matches) input.focus();
}

/** Keep the draft under the id that a new session has just received. */
export function moveDraft(session) {
  sessionStorage.removeItem(draft.key);
  draft.key = `draft/${session}`;
  onInput();
}

/** Return a function that puts texts back in this session's draft, even if another session is shown by then. */
export function draftRestorer() {
  const target = draft;
  return (texts) => {
    const prepend = (typed) => [...texts, typed].filter(Boolean).join("\n\n");
    if (target.key === draft.key) write(prepend(input.value));
    else sessionStorage[target.key] = prepend(sessionStorage[target.key]);
  };
}

/** Close the list of commands, and return whether it was open. */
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
  onInput();
  input.focus();
}

function matchingCommands() {
  const [, typed] = /^\/([\w:-]*)$/.exec(input.value) ?? [];
  if (typed === undefined) return [];
  return Object.keys(commands).filter((name) => name.startsWith(typed) || name.split(":")[1]?.startsWith(typed));
}

function onInput() {
  input.style.height = "auto";
  input.style.height = `${input.scrollHeight}px`;
  const listItem = (name) =>
    el("li", el("button.quiet", { onclick: () => write(`/${name} `) }, el("code", `/${name}`), commands[name]));
  fill(byId("commands"), matchingCommands().map(listItem));
  try {
    sessionStorage[draft.key] = input.value;
  } catch {
    sessionStorage.removeItem(draft.key); // The draft is too large to store.
  }
}
