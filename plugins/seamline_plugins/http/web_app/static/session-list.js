// The list of sessions. It is polled, which also lets a hidden tab show in its title that a question waits.

import { get } from "./api.js";
import { byId, el, fill, inert, whenChanged } from "./dom.js";
import { formatAge, folderName } from "./format.js";

const PAGE_SIZE = 50;
const REFRESH_MS = 5000;
let latest = [];
let older = [];
let requestCount = 0;
let workspace;

export function startSessionList(cwd) {
  workspace = cwd;
  byId("more-sessions").onclick = async () => {
    const page = await get(`/api/sessions?limit=${PAGE_SIZE}&offset=${all().length}`);
    older = [...all(), ...page.sessions];
    byId("more-sessions").hidden = !page.has_more;
    draw();
  };
  setInterval(refreshSessionList, REFRESH_MS);
}

export async function refreshSessionList() {
  draw();
  const number = ++requestCount;
  const page = await get(`/api/sessions?limit=${PAGE_SIZE}`).catch(() => null);
  if (!page || number !== requestCount) return;
  latest = page.sessions;
  if (!older.length) byId("more-sessions").hidden = !page.has_more;
  draw();
}

function all() {
  const seen = new Set(latest.map((each) => each.id));
  return [...latest, ...older.filter((each) => !seen.has(each.id))];
}

function draw() {
  const current = location.hash.slice(1);
  const lines = all().map(({ id, title, cwd, updated, is_busy, is_asking }) => {
    const activity = is_asking ? "asking" : is_busy ? "working" : "";
    return {
      id,
      title: title || "New session",
      cwd,
      activity,
      age: activity || formatAge(updated),
      isCurrent: id === current,
    };
  });
  drawLines(lines);
  const { title = current || "New session", activity } = lines.find((line) => line.isCurrent) ?? {};
  fill(byId("title"), title);
  document.title = inert(`${{ asking: "● ", working: "… " }[activity] ?? ""}${title} · Seamline`);
}

const drawLines = whenChanged((lines) => {
  const list = byId("session-list");
  const focused = list.contains(document.activeElement) && document.activeElement.hash;
  const link = ({ id, title, cwd, activity, age, isCurrent }) =>
    el(
      "a",
      { href: `#${id}`, title: inert(`${title}\n${cwd}`), ariaCurrent: isCurrent ? "page" : null },
      cwd !== workspace && el("span.tag.gist", folderName(cwd)),
      el("span.gist", title),
      el(activity ? `span.age.${activity}` : "span.age", age),
    );
  fill(
    list,
    lines.map((line) => el("li", link(line))),
  );
  [...list.querySelectorAll("a")].find((each) => each.hash === focused)?.focus();
});
