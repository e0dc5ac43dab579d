// The frame around every view: the address, the token, the theme, and the notice that the server has gone.

import { Refusal, address, get, link, repeat, setClock, token } from "./api.js";
import { fill, form, h, labelled, problem, state } from "./dom.js";
import { moment } from "./format.js";
import { showCluster } from "./views/cluster.js";
import { showExplore } from "./views/explore.js";
import { showFabric } from "./views/fabric.js";
import { showGraph } from "./views/graph.js";
import { showHost } from "./views/host.js";
import { showJob } from "./views/job.js";
import { showJobs } from "./views/jobs.js";

/** @import { Params, Session, View } from "./types.js" */

/** @type {Record<string, [title: string, tab: string, show: (view: View) => Promise<void> | void]>} */
const VIEWS = {
  "/": ["Cluster", "/", showCluster],
  "/host": ["Host", "/", showHost],
  "/graph": ["Graph", "/graph", showGraph],
  "/jobs": ["Jobs", "/jobs", showJobs],
  "/job": ["Job", "/jobs", showJob],
  "/fabric": ["Fabric", "/fabric", showFabric],
  "/explore": ["Explore", "/explore", showExplore],
};
/** A view that asks nothing by itself must still notice that the server has gone. This asks no host. */
const HEARTBEAT = 3000;
/** A server or a tunnel that has stalled gives no error, and no answer either. */
const STALLED = 5000;

/** @param {string} selector */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const main = part("main");
let current = new AbortController();

/** @param {string} to @param {boolean} keepsFocus For a change of parameters, which the keyboard should outlast. */
function go(to, keepsFocus = false) {
  if (to !== location.pathname + location.search) history.pushState(null, "", to);
  const name = keepsFocus && document.activeElement?.getAttribute("aria-label");
  show().then(() => {
    const again = [...main.querySelectorAll("[aria-label]")].find((it) => it.ariaLabel === name);
    (again instanceof HTMLElement ? again : main).focus({ preventScroll: true });
  });
  if (!keepsFocus) scrollTo(0, 0);
}

/** @param {Params} changes */
function changed(changes) {
  const params = new URLSearchParams(location.search);
  return address(location.pathname, {
    ...Object.fromEntries([...params.keys()].map((name) => [name, params.getAll(name)])),
    ...changes,
  });
}

/** @param {Session} session @param {AbortSignal} signal */
async function enter(session, signal) {
  if (session.files && location.pathname !== "/fabric") history.replaceState(null, "", "/fabric");
  part("header nav").classList.toggle("files", Boolean(session.files));
  const [title, tab, showView] = VIEWS[location.pathname] ?? ["Cluster", "/", showCluster];
  document.title = `${title} · Cairn`;
  document
    .querySelectorAll("header nav a")
    .forEach((it) => (it.ariaCurrent = it.getAttribute("href") === tab ? "page" : null));
  fill(part("#role"), session.role);
  part("#role").title = `Cairn ${session.version}`;
  part("#role").hidden = part("#leave").hidden = false;
  const root = h("div", { class: "stack" }, state("Loading…"));
  fill(main, root);
  /** @type {View} */
  const view = {
    root,
    signal,
    session,
    go,
    params: new URLSearchParams(location.search),
    change: (changes) => go(changed(changes), true),
    remember(changes) {
      if (changed(changes) !== changed({})) history.pushState(null, "", changed(changes));
      view.params = new URLSearchParams(location.search);
    },
  };
  await showView(view);
}

async function show() {
  current.abort();
  const { signal } = (current = new AbortController());
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given === null) {
    token.load();
  } else {
    token.keep(given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  if (!/^[\w-]+$/.test(token.value)) return signIn(token.value !== "");
  const beat = async (/** @type {AbortSignal} */ round) => {
    const timer = setTimeout(() => setOnline(false), STALLED);
    /** @type {Session} */
    const session = await get("session", {}, round).finally(() => clearTimeout(timer));
    setClock(session.time);
    return session;
  };
  fill(main, state("Loading…"));
  try {
    const session = await beat(signal);
    repeat(
      signal,
      (round) => beat(round).then(() => HEARTBEAT),
      () => null,
    );
    await enter(session, signal);
  } catch (error) {
    if (signal.aborted) return;
    fill(main, problem(error));
    if (error instanceof Refusal) return;
    if (!document.body.classList.contains("offline")) throw error;
    setTimeout(() => signal.aborted || show(), 2000);
  }
}

/** @param {boolean} wasRefused */
function signIn(wasRefused) {
  current.abort();
  part("#role").hidden = part("#leave").hidden = true;
  const field = h("input", { type: "password", size: 36, required: true, autocomplete: "off" });
  const submit = () => {
    token.keep(field.value.trim().replace(/^.*token=/, ""));
    show();
  };
  const why = wasRefused && problem("That token is not valid. Each `cairn run` makes a new one.");
  const how = h(
    "p",
    { class: "faint" },
    "Open the address that Cairn printed as it started, or paste that or its token here.",
  );
  fill(
    main,
    h(
      "section",
      { class: "card narrow" },
      h("h1", {}, "Sign in"),
      why,
      how,
      form(submit, labelled("Token", field), h("button", { class: "primary" }, "Sign in")),
    ),
  );
  field.focus();
}

/** @param {boolean} isOnline */
function setOnline(isOnline) {
  if (isOnline === part("#offline").hidden) return;
  fill(
    part("#offline"),
    !isOnline &&
      `Disconnected since ${moment(Date.now()).slice(11)} UTC, so what you see is out of date. Trying again…`,
  );
  part("#offline").hidden = isOnline;
  document.body.classList.toggle("offline", !isOnline);
}

function setUpTheme() {
  const [choice, system] = [
    /** @type {HTMLSelectElement} */ (part("#theme")),
    matchMedia("(prefers-color-scheme: dark)"),
  ];
  const apply = () => {
    document.documentElement.dataset.theme = choice.value || (system.matches ? "dark" : "light");
    dispatchEvent(new Event("theme"));
  };
  try {
    choice.value = localStorage.getItem("theme") ?? "";
    choice.addEventListener("change", () => localStorage.setItem("theme", choice.value));
  } catch {
    // Storage is forbidden, so the choice lasts as long as the page.
  }
  choice.addEventListener("change", apply);
  system.addEventListener("change", apply);
  apply();
}

link.addEventListener("online", () => setOnline(true));
link.addEventListener("offline", () => setOnline(false));
link.addEventListener("refused", () => {
  setOnline(true);
  signIn(true);
});
part("#skip").addEventListener("click", () => main.focus());
part("#leave").addEventListener("click", () => {
  token.keep("");
  show();
});
document.addEventListener("click", (event) => {
  const to = event.target instanceof Element && event.target.closest("a:not([download])")?.getAttribute("href");
  if (!to || !(to.replace(/\?.*/, "") in VIEWS) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(to);
});
addEventListener("popstate", show);
setUpTheme();
show();
