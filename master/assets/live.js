// Keeps the page current by fetching it again and patching what differs, and carries out its buttons.
"use strict";

const root = document.documentElement;
const TIMEOUT_MS = 30000;
// A page that is slow to make is fetched less often, so that watching never takes much of the master's machine.
const IDLE_PER_BUSY = 4;
let timer;
let latestRefresh = 0;

// Changes nodes in place, which keeps the focus, the selection and what is scrolled.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || shown.id !== fresh.id) {
    shown.replaceWith(fresh);
  } else if (shown.nodeType !== Node.ELEMENT_NODE) {
    const kept = fresh.data.startsWith(shown.data) ? shown.length : 0;
    shown.replaceData(kept, shown.length, fresh.data.slice(kept));
  } else {
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
    after.forEach((child, index) => (index < before.length ? patch(before[index], child) : shown.append(child)));
    before.slice(after.length).forEach((child) => child.remove());
  }
}

function showConnection(problem) {
  const connection = document.getElementById("connection");
  connection.textContent = problem ?? "live";
  connection.classList.toggle("broken", problem !== undefined);
}

function scheduleRefresh(busyMs) {
  const wantedMs = 1000 * document.querySelector("main").dataset.refreshSeconds;
  timer = setTimeout(refresh, Math.max(wantedMs, Math.min(IDLE_PER_BUSY * busyMs, TIMEOUT_MS)));
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const [number, started] = [++latestRefresh, performance.now()];
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then(async (response) => ({ status: response.status, text: await response.text() }))
    .catch(() => undefined);
  if (number !== latestRefresh) return;
  if (answer?.status === 200) {
    const fresh = new DOMParser().parseFromString(answer.text, "text/html");
    patch(document.querySelector("main"), fresh.querySelector("main"));
    showConnection();
  } else {
    showConnection({ 401: "logged out", 404: "no longer kept" }[answer?.status] ?? "reconnecting");
  }
  scheduleRefresh(performance.now() - started);
}

async function press(button) {
  const { post, confirm: question } = button.dataset;
  if (question && !confirm(question)) return;
  try {
    const response = await fetch(post, { method: "POST" });
    if (!response.ok) alert((await response.json()).error.message);
  } catch {
    alert("The master did not answer.");
  }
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
  document.addEventListener("click", ({ target }) => target.matches("[data-post]") && press(target));
  scheduleRefresh(performance.now() / IDLE_PER_BUSY);
});
