// Keeps the page current by fetching it again, says when it is not, and carries out its buttons.
"use strict";

const root = document.documentElement;
const TIMEOUT_MS = 30000;
// A page that is slow to make is fetched less often, so that watching never takes much of the master's machine.
const IDLE_PER_BUSY = 4;
// A page may be slow or seldom fetched, so the master is also asked something that it answers at once.
const PROBE_INTERVAL_MS = 1000;
const PROBE_TIMEOUT_MS = 3000;
const OVERDUE_MS = 10000;
const SILENCE = { status: "reconnecting", words: "The master does not answer" };

let timer;
let latestRefresh = 0;
let shownAt = new Date();
// Each is undefined while all is well.
const trouble = { probe: undefined, page: undefined };
// The button on which the pointer has come to rest.
let pointedAt = null;

// Whether the visitor has scrolled back in a log or selected in it. Its text slides as it grows, so it is left alone.
function isReadingLog() {
  const [log, selection] = [document.getElementById("log"), getSelection()];
  return log !== null && (log.scrollTop < -1 || (!selection.isCollapsed && selection.containsNode(log, true)));
}

function show(fresh) {
  if (isReadingLog()) return;
  const [focused, top] = [document.activeElement, pointedAt?.getBoundingClientRect().top];
  patch(document.querySelector("main"), fresh, pointedAt !== null);
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
  // Text above the button may have wrapped anew.
  if (pointedAt?.isConnected) scrollBy(0, pointedAt.getBoundingClientRect().top - top);
  shownAt = new Date();
}

function describePause() {
  if (isReadingLog()) return "paused while you read";
  return pointedAt ? "rows held" : undefined;
}

function showConnection() {
  const [connection, banner] = ["connection", "stale"].map((id) => document.getElementById(id));
  const problem = trouble.probe ?? trouble.page;
  const status = problem?.status ?? describePause() ?? "live";
  const words = problem ? `${problem.words}. This page is from ${shownAt.toLocaleTimeString()}.` : "";
  // A screen reader speaks these at each change.
  if (connection.textContent !== status) connection.textContent = status;
  if (banner.textContent !== words) banner.textContent = words;
  banner.hidden = !problem;
  root.classList.toggle("stale", problem !== undefined);
}

async function probe() {
  if (!document.hidden) {
    const answer = fetch("/healthz", { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
    const answers = await answer.then((response) => response.ok, () => false);
    const isBack = answers && trouble.probe;
    trouble.probe = answers ? undefined : SILENCE;
    showConnection();
    if (isBack) refresh();
  }
  setTimeout(probe, PROBE_INTERVAL_MS);
}

// The fresh page's `main`, or else the `problem`.
async function fetchPage() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.ok) {
      return { main: new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main") };
    }
    if (response.status === 401) return { problem: { status: "logged out", words: "Reload to log in again" } };
    const status = { 403: "not allowed", 404: "no longer kept" }[response.status] ?? "reconnecting";
    const { message } = (await response.json()).error;
    return { problem: { status, words: `The master says: ${message.replaceAll("`", "")}` } };
  } catch {
    return { problem: SILENCE };
  }
}

function scheduleRefresh(busyMs) {
  const wantedMs = 1000 * document.querySelector("main").dataset.refreshSeconds;
  timer = setTimeout(refresh, Math.max(wantedMs, Math.min(IDLE_PER_BUSY * busyMs, TIMEOUT_MS)));
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const [number, started] = [++latestRefresh, performance.now()];
  timer = setTimeout(() => (trouble.page ??= SILENCE), OVERDUE_MS);
  const { main, problem } = await fetchPage();
  if (number !== latestRefresh) return;
  clearTimeout(timer);
  // The time spent waiting for a master that was away says nothing of what the page costs.
  const wasAway = problem || trouble.probe;
  if (main) show(main);
  trouble.page = problem;
  showConnection();
  scheduleRefresh(wasAway ? 0 : performance.now() - started);
}

// For a button, or for a form, whose fields become the query.
async function post(control, fields) {
  const { post: path, confirm: question } = control.dataset;
  if (question && !confirm(question)) return;
  try {
    const response = await fetch(`${path}?${new URLSearchParams(fields)}`, { method: "POST" });
    if (!response.ok) alert((await response.json()).error.message);
  } catch {
    alert("The master did not answer.");
  }
  pointedAt = null;
  refresh();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  // Going back to the system's theme follows the system again.
  if (root.dataset.theme === system) localStorage.removeItem("theme");
  else localStorage.setItem("theme", root.dataset.theme);
}

if (localStorage.getItem("theme")) root.dataset.theme = localStorage.getItem("theme");
document.addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  document.addEventListener("visibilitychange", refresh);
  document.addEventListener("pointermove", ({ target }) => (pointedAt = target.closest("[data-post]")));
  root.addEventListener("pointerleave", () => (pointedAt = null));
  document.addEventListener("click", ({ target }) => target.matches("button[data-post]") && post(target));
  document.addEventListener("submit", (event) => {
    if (!event.target.matches("[data-post]")) return;
    event.preventDefault();
    post(event.target, new FormData(event.target));
  });
  scheduleRefresh(performance.now() / IDLE_PER_BUSY);
  setTimeout(probe, PROBE_INTERVAL_MS);
});
