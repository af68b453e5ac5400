// Joins the parts. The address names the session, as /#ID.

import { call, get, post } from "./api.js";
import { closeCommands, giverToThisDraft, moveDraft, openDraft, showQueue, startComposer } from "./composer.js";
import { byId, el, fill, say, whenChanged } from "./dom.js";
import { closeDrawers, followTheEnd, isPanelBeside, startPanes } from "./panes.js";
import { showQuestions } from "./questions.js";
import { closeRow, drawSeamMap, pulse } from "./seam-map.js";
import { refreshSessionList, startSessionList } from "./session-list.js";
import { Session } from "./session.js";
import { showStatus, startModelPicker } from "./status.js";
import { folderName, sentence } from "./words.js";

const RESTING = { levels: [], tokens: 0, queue: [], questions: [], is_busy: false };

startPanes();
const config = await get("/api/config");
const workspace = config.cwd;
const toTheEnd = followTheEnd();
let session;
let state = RESTING;

/** Whether it worked. If not, the reason is shown. */
async function attempt(action) {
  say(byId("problem"), "");
  return action().then(() => true, showFailure);
}

function showFailure(error) {
  say(byId("problem"), sentence(error.message));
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
      session.panel.catchUp();
    },
    event: react,
    state: showState,
    failure: showFailure,
    offline: () => (byId("offline").hidden = false),
  }));
  byId("earlier").hidden = true;
  showState(RESTING);
  openDraft(id);
  toTheEnd();
  refreshSessionList();
  attempt(async () => {
    if (id) return opened.load();
    const { default: model, levels, problem } = await get("/api/models");
    if (opened === session && !opened.id)
      showState({ ...RESTING, model, levels, failure: problem && { message: problem } });
  });
}

const answer = (id, answer) => attempt(() => post(`${session.path}/answers`, { id, answer }));
const takeBack = (request) => attempt(() => request().then(giverToThisDraft()));
const withdraw = (id) => takeBack(async () => [(await call("DELETE", `${session.path}/queue/${id}`)).text]);
const stop = () => takeBack(async () => (await post(`${session.path}/cancel`)).withdrawn);

function showState(now) {
  if (now.id && !now.is_open && state.queue.length) giverToThisDraft()(state.queue.map((each) => each.text)); // A restart.
  if (now.id && !now.is_busy) session.conversation.rest();
  state = now;
  showRefusal(state.failure);
  say(byId("folder"), state.cwd && state.cwd !== workspace && `This session works in ${state.cwd}`);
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
  const edit = failure?.text && el("button", { onclick: () => giverToThisDraft()([failure.text]) }, "Edit the message");
  say(byId("refusal"), failure && [sentence(failure.message), edit]);
});

const showActivity = whenChanged((words) => {
  fill(byId("announcer"), words);
  refreshSessionList();
});

/** What an event does outside the conversation, as it happens. */
function react({ seq, type, data }) {
  if (type === "request/sent") pulse("llm", state.model?.split("/")[0]);
  if (type === "request/sent" || type === "turn/start") pulse("agent");
  if (type === "tool/call") pulse("tools", data.name);
  if (type === "fs/diff" || type === "file/shown") pulse("fs");
  if (type === "user/ask" || type === "user/display") pulse("user");
  if (type === "subagent/start" || type === "subagent/event") pulse("subagents", data.agent);
  if (type === "skill/loaded") pulse("skills");
  if (type === "user/display" && isPanelBeside()) session.panel.showDisplay(seq);
  if (type === "turn/end") session.panel.catchUp();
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
  toTheEnd();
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
// A hidden tab has no stream, and the server would close its session as unused, with the session's jobs.
setInterval(() => document.hidden && state.is_open && get(session.path).catch(() => {}), 60_000);
fill(byId("workspace"), `New sessions work in ${folderName(workspace)}`).title = workspace;
drawSeamMap(config);
open();
