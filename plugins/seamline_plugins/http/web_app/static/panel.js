// The part of the panel that belongs to one session: its requests, and what its tools have displayed.

import { byId, el, fill, lazyDetails } from "./dom.js";
import { showTab } from "./panes.js";
import { requestView } from "./request.js";
import * as views from "./views.js";
import { capitalize } from "./format.js";

export class Panel {
  #requests = [];
  #displays = new Map(); // By seq.
  #selected;

  /** `fetchRequest(seq)` returns what the model was sent. */
  constructor(fetchRequest, signal) {
    this.fetchRequest = fetchRequest;
    this.signal = signal;
    fill(byId("displays"), el("p.empty", "Tables, diffs, images and notes that the agent shows you are kept here."));
    fill(
      byId("request"),
      el("p.empty", "Once the model has been asked something, this shows exactly what it was sent."),
    );
    byId("request").addEventListener("shown", () => this.#drawRequest(this.#selected ?? this.#requests.at(-1)), {
      signal,
    });
  }

  addRequest(seq) {
    const later = this.#requests.findIndex((each) => each > seq);
    this.#requests.splice(later < 0 ? this.#requests.length : later, 0, seq);
  }

  showRequest(seq) {
    this.#selected = seq;
    showTab("request");
  }

  /** Draw the latest request, unless the user has picked a request. */
  showLatestRequest() {
    if (!this.#selected && byId("request").checkVisibility()) this.#drawRequest(this.#requests.at(-1));
  }

  addDisplay(seq, display) {
    const heading = [el("span.tag", display.kind), el("span.gist", display.title)];
    this.#displays.set(
      seq,
      lazyDetails(".display", heading, () => views.display(display)),
    );
    const newestFirst = [...this.#displays].sort(([a], [b]) => b - a).map(([, element]) => element);
    fill(byId("displays"), newestFirst);
    newestFirst.forEach((element, index) => (element.open = !index));
  }

  showDisplay(seq) {
    if (!this.#displays.has(seq)) return;
    showTab("displays");
    Object.assign(this.#displays.get(seq), { open: true }).scrollIntoView({ block: "nearest" });
  }

  async #drawRequest(seq) {
    if (!seq) return;
    const index = this.#requests.indexOf(seq);
    const go = (step) => this.#requests[index + step] && (() => this.showRequest(this.#requests[index + step]));
    const view = await this.fetchRequest(seq).then(
      (request) => requestView(seq, request, go(-1), go(1)),
      (error) => el("p.failure", capitalize(error.message)),
    );
    if (this.signal.aborted || seq !== (this.#selected ?? this.#requests.at(-1))) return;
    const hadFocus = byId("request").contains(document.activeElement);
    fill(byId("request"), view);
    if (hadFocus) byId("request").focus();
  }
}
