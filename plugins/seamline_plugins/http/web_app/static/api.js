// The session API. The token goes in a header, so events are read with fetch: EventSource can send none.

import { byId } from "./dom.js";

const SILENCE = 40_000; // The server pings every 15 s, so a longer silence is a dead connection.

const given = new URLSearchParams(location.search).get("token");
if (given) {
  history.replaceState(null, "", location.pathname + location.hash);
  // An old link must not replace the token that works, which all tabs share.
  const headers = { authorization: `Bearer ${given}` };
  const response = await fetch("/api/commands", { headers }).catch(() => null);
  if (response?.ok) localStorage.token = given;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function request(path, options) {
  const headers = { authorization: `Bearer ${localStorage.token ?? ""}`, ...options.headers };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("the server cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) return askForTheToken();
  const { error } = await response.json().catch(() => ({ error: { message: `the server said ${response.status}.` } }));
  throw Object.assign(new Error(error.message), { status: response.status });
}

/** Never settles, since the answer loads the page again. */
function askForTheToken() {
  const dialog = byId("token");
  dialog.querySelector("form").action = `/${location.hash}`;
  byId("offline").hidden = true;
  if (!dialog.open) dialog.showModal();
  return new Promise(() => {});
}

export async function call(method, path, body) {
  const json = body && { body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  return (await request(path, { method, ...json })).json();
}

export const get = (path) => call("GET", path);
export const post = (path, body = {}) => call("POST", path, body);

/** Give `on.message`, `on.state` and `on.failure` all that follows an event, once each, until the signal aborts. */
export async function follow(path, after, signal, on) {
  for (let failures = 0; !signal.aborted; failures++) {
    while (document.hidden) await new Promise((shown) => addEventListener("visibilitychange", shown, { once: true }));
    try {
      for await (const [kind, data] of frames(path, after, signal)) {
        if (signal.aborted) return;
        if (kind === "message") after = data.seq;
        if (kind === "state") failures = 0;
        on[kind]?.(data);
        if (kind === "failure") return;
      }
    } catch (error) {
      if (error.status < 500 && !signal.aborted) return on.failure(error);
    }
    if (failures && !signal.aborted) on.offline();
    await pause(Math.min(100 * 2 ** failures, 5000));
  }
}

async function* frames(path, after, signal) {
  const connection = new AbortController();
  const hangUp = () => connection.abort();
  // A browser opens six connections to a host for all its tabs together, so a hidden tab gives its own up.
  addEventListener("visibilitychange", () => document.hidden && hangUp(), { signal: connection.signal });
  signal.addEventListener("abort", hangUp, { signal: connection.signal });
  let watchdog = setTimeout(hangUp, SILENCE);
  try {
    if (signal.aborted) return;
    const response = await request(path, { headers: { "last-event-id": after }, signal: connection.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "",
      kind = "message",
      restedAt = performance.now();
    for (let read; !(read = await reader.read()).done;) {
      clearTimeout(watchdog);
      watchdog = setTimeout(hangUp, SILENCE);
      const lines = read.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines) {
        if (line.startsWith("event: ")) kind = line.slice(7);
        else if (line.startsWith("data: ")) yield [kind, JSON.parse(line.slice(6))];
        else if (!line) kind = "message";
        if (performance.now() - restedAt > 20) {
          // A backlog must not freeze the page.
          await pause(0);
          restedAt = performance.now();
        }
      }
    }
  } finally {
    clearTimeout(watchdog);
    hangUp();
  }
}
