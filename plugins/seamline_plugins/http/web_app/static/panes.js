// The three panes, the panel's tabs, the theme, and keeping the newest message in view.

import { byId } from "./dom.js";

const page = document.documentElement;
const tabs = [...document.querySelectorAll("[role=tab]")];
// Below these widths, a pane is a drawer over the conversation. layout.css has the same widths.
const isDrawer = { sessions: matchMedia("(max-width: 760px)"), panel: matchMedia("(max-width: 1100px)") };

export function startPanes() {
  for (const [name, narrow] of Object.entries(isDrawer)) {
    narrow.onchange = () => showPane(name, !narrow.matches);
    narrow.onchange();
  }
  for (const button of document.querySelectorAll("[data-toggles]")) {
    button.onclick = () => showPane(button.dataset.toggles, byId(button.dataset.toggles).hidden);
  }
  byId("widen").onclick = () => byId("panel").classList.toggle("wide");
  byId("scroller").addEventListener("pointerdown", closeDrawers);
  byId("sessions").addEventListener("click", ({ target }) => target.closest("a") && closeDrawers());
  startTabs();
  startTheme();
}

/** Close the open drawers, and return whether there were any. */
export function closeDrawers() {
  const open = Object.keys(isDrawer).filter((name) => isDrawer[name].matches && !byId(name).hidden);
  for (const name of open) showPane(name, false);
  return open.length > 0;
}

export const isPanelBeside = () => !isDrawer.panel.matches;

export function showTab(name) {
  showPane("panel", true);
  select(tabs.find((tab) => tab.getAttribute("aria-controls") === name));
}

function showPane(name, isShown) {
  const pane = byId(name);
  const opener = document.querySelector(`main [data-toggles=${name}]`);
  const hadFocus = pane.contains(document.activeElement);
  pane.hidden = !isShown;
  opener.ariaExpanded = isShown;
  if (isShown && isDrawer[name].matches) pane.querySelector("[data-toggles]").focus();
  if (!isShown && hadFocus) opener.focus();
}

function startTabs() {
  tabs.forEach((tab, index) => {
    tab.onclick = () => select(tab);
    tab.onkeydown = ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (step) select(tabs.at((index + step) % tabs.length)).focus();
    };
  });
  select(tabs[0]);
}

function select(chosen) {
  for (const tab of tabs) {
    const section = byId(tab.getAttribute("aria-controls"));
    Object.assign(tab, { ariaSelected: tab === chosen, tabIndex: tab === chosen ? 0 : -1 });
    section.hidden = tab !== chosen;
    if (tab === chosen) section.dispatchEvent(new Event("shown"));
  }
  return chosen;
}

function startTheme() {
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  page.style.colorScheme = localStorage.theme ?? "";
  byId("theme").onclick = () => {
    const other = (page.style.colorScheme || system()) === "dark" ? "light" : "dark";
    page.style.colorScheme = localStorage.theme = other === system() ? "" : other;
  };
}

/** Follow the growing conversation, unless the user has scrolled up. Return a function that scrolls to the end. */
export function keepScrolledToEnd() {
  const scroller = byId("scroller");
  let isFollowing = true;
  let top = 0;
  const scrollToEnd = () => {
    isFollowing = true;
    scroller.scrollTop = scroller.scrollHeight;
    top = scroller.scrollTop;
  };
  scroller.onscroll = () => {
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
    isFollowing = isAtEnd || (isFollowing && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  };
  scroller.onclick = ({ target }) => {
    if (target.closest("details:not([open]) > summary, #earlier")) isFollowing = false; // Let it expand in place.
  };
  const observer = new ResizeObserver(() => isFollowing && scrollToEnd());
  observer.observe(byId("page"));
  observer.observe(scroller);
  return scrollToEnd;
}
