// The status bar (model, thinking level, context and cost), and the dialog that switches the model.

import { get } from "./api.js";
import { byId, el, fill, setMessage, whenChanged } from "./dom.js";
import { compactNumber, formatDollars, capitalize } from "./format.js";

const MAX_LISTED = 100;

export function showStatus({ model, thinking, levels, tokens, window, cost, is_busy }) {
  fill(byId("model"), model ?? "Choose a model");
  showLevels(levels, thinking);
  const used = window
    ? [el("meter", { max: window, value: tokens }), `${compactNumber(tokens)} of ${compactNumber(window)}`]
    : `${compactNumber(tokens)} tokens`;
  fill(byId("context"), tokens && used).title = "How much of the context is used";
  fill(byId("cost"), typeof cost === "number" && tokens && formatDollars(cost));
  byId("stop").hidden = !is_busy;
  byId("input").placeholder = is_busy ? "Steer the agent at its next step" : "Message the agent";
}

const showLevels = whenChanged((levels, chosen) => {
  const options = ["", ...levels].map((value) => el("option", { value }, `thinking: ${value || "default"}`));
  Object.assign(fill(byId("thinking"), options), { hidden: !levels.length, value: chosen ?? "" });
});

export function startModelPicker(choose) {
  const [dialog, input, problem] = ["models", "model-name", "model-problem"].map(byId);
  let models = [];
  const matching = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    return models.filter((name) => words.every((word) => name.toLowerCase().includes(word)));
  };
  const showProblem = (error) => setMessage(problem, capitalize(error.message));
  const pick = (model) => choose(model).then(() => dialog.close(), showProblem);

  input.oninput = () => {
    const listItem = (name) => el("li", el("button.quiet", { onclick: () => pick(name) }, name));
    const none = !models.length && el("li.note", 'No route has a key yet. Add one with "seamline auth".');
    fill(byId("model-list"), matching().slice(0, MAX_LISTED).map(listItem), none);
  };
  input.form.onsubmit = (submit) => {
    submit.preventDefault();
    const typed = input.value.trim();
    if (typed) pick(typed.includes("/") && !/\s/.test(typed) ? typed : (matching()[0] ?? typed));
  };
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  byId("model").onclick = async () => {
    input.value = "";
    setMessage(problem, "");
    dialog.showModal();
    await get("/api/models").then((found) => (models = found.models), showProblem);
    input.oninput();
  };
}
