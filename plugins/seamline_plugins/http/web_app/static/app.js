// The entry point, which connects the other modules. The address names the session, as /#ID.

import { call, get, post } from "./api.js";
import { closeCommands, draftRestorer, moveDraft, openDraft, showQueue, startComposer } from "./composer.js";
import { byId, el, fill, setMessage, whenChanged } from "./dom.js";
import { closeDrawers, keepScrolledToEnd, isPanelBeside, startPanes } from "./panes.js";
import { showQuestions } from "./questions.js";
import { reachView } from "./reach.js";
import { closeRow, drawSeamMap, pulse } from "./seam-map.js";
import { refreshSessionList, startSessionList } from "./session-list.js";
import { Session } from "./session.js";
import { showStatus, startModelPicker } from "./status.js";
import { folderName, capitalize } from "./format.js";

addEventListener("untrusted", async () => (await import("./trust.js")).askForTrust());

const IDLE_STATE = { levels: [], tokens: 0, queue: [], questions: [], is_busy: false };

startPanes();
const config = await get("/api/config");
const workspace = config.cwd;
const scrollToEnd = keepScrolledToEnd();
let session;
let state = IDLE_STATE;

/** Run an action. Resolve to true if it worked, and otherwise show the error. */
async function attempt(action) {
  setMessage(byId("problem"), "");
  return action().then(() => true, showFailure);
}

function showFailure(error) {
  setMessage(byId("problem"), capitalize(error.message));
}

function open() {
  session?.close();
  const id = location.hash.slice(1);
  const opened = (session = new Session(id, byId("log"), {
    created() {
      history.replaceState(null, "", `#${session.id}`);
      moveDraft(session.id);
    },
    loaded() {
      byId("earlier").hidden = !session.hasEarlier;
      session.panel.showLatestRequest();
    },
    event: onLiveEvent,
    state: showState,
    failure: showFailure,
    offline: () => (byId("offline").hidden = false),
  }));
  byId("earlier").hidden = true;
  showState(IDLE_STATE);
  openDraft(id);
  scrollToEnd();
  refreshSessionList();
  attempt(async () => {
    if (id) return opened.load();
    const { default: model, levels, problem } = await get("/api/models");
    if (opened === session && !opened.id)
      showState({ ...IDLE_STATE, model, levels, failure: problem && { message: problem } });
  });
}

const answer = (id, answer) => attempt(() => post(`${session.path}/answers`, { id, answer }));
const restoreToDraft = (request) => attempt(() => request().then(draftRestorer()));
const withdraw = (id) => restoreToDraft(async () => [(await call("DELETE", `${session.path}/queue/${id}`)).text]);
const stop = () => restoreToDraft(async () => (await post(`${session.path}/cancel`)).withdrawn);

function showState(now) {
  // A restart of the server loses the queue, so put the queued messages back into the draft.
  if (now.id && !now.is_open && state.queue.length) draftRestorer()(state.queue.map((each) => each.text));
  if (now.id && !now.is_busy) session.conversation.onIdle();
  state = now;
  showRefusal(state.failure);
  setMessage(byId("folder"), state.cwd && state.cwd !== workspace && `This session works in ${state.cwd}`);
  showStatus(state);
  showQueue(state.queue, withdraw);
  showQuestions(session.id, state.questions, answer);
  byId("offline").hidden = true;
  byId("working").hidden = !state.is_busy || state.questions.length > 0;
  byId("welcome").hidden = Boolean(session.id) && (!state.id || state.is_busy || Boolean(byId("log").textContent));
  byId("fork").disabled = !session.id || state.is_busy;
  showActivity(state.questions[0]?.text ?? (state.is_busy ? "Working" : "Ready"));
}

const showRefusal = whenChanged((failure) => {
  const edit = failure?.text && el("button", { onclick: () => draftRestorer()([failure.text]) }, "Edit the message");
  setMessage(byId("refusal"), failure && [capitalize(failure.message), edit]);
});

const showActivity = whenChanged((text) => {
  fill(byId("announcer"), text);
  refreshSessionList();
});

/** Update everything outside the conversation for an event that has just happened. */
function onLiveEvent({ seq, type, data }) {
  if (type === "request/sent") pulse("llm", state.model?.split("/")[0]);
  if (type === "request/sent" || type === "turn/start") pulse("agent");
  if (type === "tool/call") pulse("tools", data.name);
  if (type === "fs/diff" || type === "file/shown") pulse("fs");
  if (type === "user/ask" || type === "user/display") pulse("user");
  if (type === "subagent/start" || type === "subagent/event") pulse("subagents", data.agent);
  if (type === "skill/loaded") pulse("skills");
  if (type === "user/display" && isPanelBeside()) session.panel.showDisplay(seq);
  if (type === "turn/end") session.panel.showLatestRequest();
}

function showEarlier() {
  const scroller = byId("scroller");
  const anchor = byId("log").firstChild;
  attempt(async () => {
    const top = anchor.getBoundingClientRect().top;
    await session.loadEarlier();
    scroller.scrollTop += anchor.getBoundingClientRect().top - top;
  });
}

startSessionList(workspace);
startModelPicker((model) => session.choose({ model }));
startComposer((text) => {
  scrollToEnd();
  return attempt(() => session.send(text));
});
byId("thinking").onchange = ({ target }) => attempt(() => session.choose({ thinking: target.value || null }));
byId("stop").onclick = stop;
byId("earlier").onclick = showEarlier;
byId("fork").onclick = () =>
  attempt(async () => (location.hash = (await post("/api/sessions", { fork: session.id })).id));
addEventListener("keydown", (key) => {
  if (key.key !== "Escape" || key.isComposing || document.querySelector("dialog[open]")) return;
  if (!(closeCommands() || closeRow() || closeDrawers()) && state.is_busy) stop();
});
addEventListener("hashchange", open);
// A hidden tab has no stream. Without this poll, the server would close the session as idle, and end its jobs.
setInterval(() => document.hidden && state.is_open && get(session.path).catch(() => {}), 60_000);
fill(byId("workspace"), `New sessions work in ${folderName(workspace)}`).title = workspace;
drawSeamMap(config);
fill(byId("reach"), reachView(config.powers));
open();
