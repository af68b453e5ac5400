// A client of the session API. Events are read with fetch, because EventSource cannot send the token in a header.

import { byId } from "./dom.js";

const SILENCE_TIMEOUT_MS = 40_000; // The server pings every 15 s, so a longer silence is a dead connection.

async function errorOf(response) {
  const { error } = await response.json().catch(() => ({}));
  const { code, message = `the server said ${response.status}.` } = error ?? {};
  return Object.assign(new Error(message), { status: response.status, code });
}

const awaitsTrust = ({ status, code }) => status === 503 && code === "COMPOSITION";

const urlToken = new URLSearchParams(location.search).get("token");
if (urlToken) {
  history.replaceState(null, "", location.pathname + location.hash);
  // Check the token first. All tabs share the stored token, and an old link must not replace it.
  const headers = { authorization: `Bearer ${urlToken}` };
  const response = await fetch("/api/commands", { headers }).catch(() => null);
  if (response?.ok || (response && awaitsTrust(await errorOf(response)))) localStorage.token = urlToken;
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function request(path, options) {
  const headers = { authorization: `Bearer ${localStorage.token ?? ""}`, ...options.headers };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("the server cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) return askForToken();
  const error = await errorOf(response);
  if (!awaitsTrust(error)) throw error;
  dispatchEvent(new Event("untrusted"));
  return new Promise(() => {}); // The page reloads once the question is answered.
}

/** Show the token dialog. The promise never settles, since submitting the dialog reloads the page. */
function askForToken() {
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

/** Pass each event after `after` to `on.message`, `on.state` or `on.failure`, once, until the signal aborts. */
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
  const disconnect = () => connection.abort();
  // A browser allows six connections to a host across all tabs, so a hidden tab gives up its connection.
  addEventListener("visibilitychange", () => document.hidden && disconnect(), { signal: connection.signal });
  signal.addEventListener("abort", disconnect, { signal: connection.signal });
  let watchdog = setTimeout(disconnect, SILENCE_TIMEOUT_MS);
  try {
    if (signal.aborted) return;
    const response = await request(path, { headers: { "last-event-id": after }, signal: connection.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "",
      kind = "message",
      yieldedAt = performance.now();
    for (let read; !(read = await reader.read()).done;) {
      clearTimeout(watchdog);
      watchdog = setTimeout(disconnect, SILENCE_TIMEOUT_MS);
      const lines = read.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines) {
        if (line.startsWith("event: ")) kind = line.slice(7);
        else if (line.startsWith("data: ")) yield [kind, JSON.parse(line.slice(6))];
        else if (!line) kind = "message";
        if (performance.now() - yieldedAt > 20) {
          // A backlog must not freeze the page.
          await pause(0);
          yieldedAt = performance.now();
        }
      }
    }
  } finally {
    clearTimeout(watchdog);
    disconnect();
  }
}
