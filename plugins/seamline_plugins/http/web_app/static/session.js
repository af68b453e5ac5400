// The session on the screen: its latest page, and then its live events. A new session has no id until it is used.

import { call, follow, get, post } from "./api.js";
import { Conversation } from "./conversation.js";
import { Panel } from "./panel.js";

export class Session {
  #closing = new AbortController();
  #before = null;
  #creating;

  /** `on` has `created`, `loaded`, `event`, `state`, `failure` and `offline`. None is called after `close`. */
  constructor(id, log, on) {
    const panel = new Panel((seq) => get(`${this.path}/requests/${seq}`), this.#closing.signal);
    Object.assign(this, { id, log, on, panel, conversation: new Conversation(panel) });
    log.replaceChildren(this.conversation.element);
  }

  get path() {
    return `/api/sessions/${encodeURIComponent(this.id)}`;
  }

  get hasEarlier() {
    return this.#before !== null;
  }

  get isClosed() {
    return this.#closing.signal.aborted;
  }

  close() {
    this.#closing.abort();
  }

  async load() {
    const page = await get(`${this.path}/transcript`);
    if (this.isClosed) return;
    this.#draw(page, this.conversation);
    this.#follow(page.after);
  }

  async loadEarlier() {
    const before = this.#before;
    const page = await get(`${this.path}/transcript?before=${before}`);
    if (this.isClosed || before !== this.#before) return;
    const earlier = new Conversation(this.panel);
    this.log.prepend(earlier.element);
    this.#draw(page, earlier);
  }

  async choose(choice) {
    await (this.id ? call("PATCH", this.path, choice) : this.#create(choice));
  }

  async send(text) {
    if (!this.id) await this.#create({});
    const [typed, name] = /^\/([a-z][a-z0-9-]*|[A-Za-z][\w-]*:[\w-]+)(?:\s+|$)/.exec(text) ?? [];
    if (name) await post(`${this.path}/commands`, { name, argument: text.slice(typed.length).trim() });
    else await post(`${this.path}/messages`, { text });
  }

  #create(choice) {
    this.#creating ??= post("/api/sessions", choice).then(({ id }) => {
      this.id = id;
      if (!this.isClosed) this.on.created();
      this.#follow(0);
    });
    return this.#creating.finally(() => (this.#creating = undefined));
  }

  #draw(page, conversation) {
    for (const event of page.events) draw(conversation, event);
    this.#before = page.before;
    this.on.loaded();
  }

  #follow(after) {
    const message = (event) => {
      draw(this.conversation, event);
      this.on.event(event);
    };
    follow(`${this.path}/events`, after, this.#closing.signal, { ...this.on, message });
  }
}

/** Draw one event. Any plugin can write events, and a malformed event must not hide the later events. */
function draw(conversation, event) {
  try {
    conversation.onEvent(event);
  } catch (error) {
    reportError(error);
  }
}
