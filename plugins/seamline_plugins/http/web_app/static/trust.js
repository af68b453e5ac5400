// The review of a project's profile that is not trusted yet. It takes the whole page until it is answered.

import { get, pause, post } from "./api.js";
import { byId, el, fill, lazyDetails } from "./dom.js";
import { capitalize, counted } from "./format.js";
import { reachView } from "./reach.js";

const POLL_MS = 1500;
const SIGNS = { wider: "+", unknown: "?", narrower: "−", settings: "~" };
const FILES_CHANGED = "The project's files have changed. This is the new review.";
const view = byId("trust");
let shownId;
let isAnswering = false;

export async function askForTrust() {
  if (!view.hidden) return;
  view.hidden = false;
  // Poll, since another tab or `seamline trust` may answer. A new review is drawn only after a click, so that the
  // review cannot change under the pointer.
  for (; ; await pause(POLL_MS)) {
    const state = await fetchState();
    if (state && !isAnswering && (shownId === undefined || !state.is_waiting)) show(state);
  }
}

/** Resolve to null if the server cannot be reached. A server that has stopped waiting has no such route. */
const fetchState = () => get("/api/project").catch((error) => (error.status === 404 ? { is_waiting: false } : null));

async function send(answer) {
  isAnswering = true;
  for (const button of view.querySelectorAll("button")) button.disabled = true;
  fill(view.querySelector("[role=status]"), "Starting…");
  try {
    show(await post("/api/project", { id: shownId, answer }), answer === "trust" && "There is more to review.");
  } catch (error) {
    const problem = error.status === 409 ? FILES_CHANGED : capitalize(error.message);
    show((await fetchState()) ?? { id: shownId, is_waiting: true, failure: error.message }, problem);
  }
  isAnswering = false;
}

function show({ id, is_waiting, review, failure }, warning) {
  if (!is_waiting) return location.reload();
  shownId = id;
  // The second half of a double click would answer a review that has just appeared.
  const button = (spec, label, answer) => el(spec, { onclick: (click) => click.detail < 2 && send(answer) }, label);
  const choices = [
    review
      ? button("button.primary", review.files.length ? "Trust" : "Forget it", "trust")
      : button("button.primary", "Try again", "retry"),
    button("button", "Go without", "without"),
    el("span.note", { role: "status" }, "Nothing runs until you answer."),
  ];
  const content = review ? reviewView(review, warning) : failureView(failure);
  fill(view, el("article", content, el("div.choices", choices))).scrollTop = 0;
  view.focus();
}

function failureView(failure) {
  return [el("h2", "The project's profile cannot start"), el("p", { role: "alert" }, capitalize(failure))];
}

function reviewView({ notice, changes, files, gone, powers }, warning) {
  const isRisky = ({ direction }) => direction === "wider" || direction === "unknown";
  const [risky, others] = [changes.filter(isRisky), changes.filter((change) => !isRisky(change))];
  const summary = `${counted(others.length, risky.length ? "other change" : "change")}, with no new power`;
  return [
    el("h2", files.length ? "Trust this project's profile?" : "Go on without this project's profile?"),
    warning && el("p", { role: "alert" }, warning),
    el("p", notice),
    gone.map((name) => el("p", `The rules and the world of ${name} no longer apply.`)),
    risky.length && [el("h3", "It may let the agent do more"), changeList(risky)],
    others.length && lazyDetails(".others", summary, () => changeList(others)),
    lazyDetails(".everything", "All that the agent could do", () => reachView(powers)),
    files.length && [
      el("h3", "Read these files first. Their code runs with your rights."),
      el(
        "ul.files",
        files.map((name) => el("li", el("code", name))),
      ),
    ],
  ];
}

function changeList(changes) {
  const item = ({ direction, text, origin }) =>
    el(
      `li.${direction}`,
      el("span.sign", { title: direction }, SIGNS[direction]),
      el("span", text),
      el("span.origin", origin),
    );
  return el("ul.changes", changes.map(item));
}
