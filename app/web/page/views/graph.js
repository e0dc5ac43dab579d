// The deployed graph: its picture and routes, its spies, its file, and who has changed it.

import { get, isOutdated, repeat } from "../api.js";
import { spyTable } from "../commands.js";
import { card, fill, h, problem, state } from "../dom.js";
import { moment, whole } from "../format.js";
import { Table } from "../table.js";
import { editor } from "./graph-file.js";
import { inspect } from "./graph-part.js";
import { drawGraph } from "./graph-picture.js";

/** @import { Flows, Graph, Route, View } from "../types.js" */

const TABS = { picture: "Picture", spies: "Spies", file: "File", log: "Log" };

/** @returns {Table<Route>} */
function routeTable() {
  const number = (/** @type {string} */ title, /** @type {"produced" | "delivered" | "pending"} */ name) => ({
    title,
    isNumber: true,
    value: (/** @type {Route} */ it) => it[name],
    show: (/** @type {Route} */ it) => whole(it[name]),
  });
  const notes = (/** @type {Route} */ it) => [
    ...Object.entries(it.reasons).map(([why, records]) => h("p", { class: "bad" }, `${whole(records)} lost: ${why}`)),
    it.outdated && h("p", { class: "warn" }, `counted as of their last answer: ${it.outdated}`),
  ];
  return new Table(
    "Routes",
    [
      { title: "Route", value: (it) => it.route, show: (it) => [it.route, ...notes(it)] },
      number("Produced", "produced"),
      number("Delivered", "delivered"),
      number("Waiting", "pending"),
      {
        title: "Lost",
        isNumber: true,
        value: (it) => it.lost,
        show: (it) => h("span", { class: it.lost > 0 && "bad" }, whole(it.lost)),
      },
      { title: "Guarantee", value: (it) => it.guarantee?.replaceAll("-", " ") ?? "(an earlier graph's)" },
    ],
    "The graph has no route to a sink.",
  );
}

/** @param {View} view @param {Graph} graph */
function pictureTab(view, graph) {
  const [details, routes] = [h("div", { class: "stack" }), routeTable()];
  let inspecting = new AbortController();
  view.signal.addEventListener("abort", () => inspecting.abort());
  const choose = (/** @type {string | null} */ name) => {
    inspecting.abort();
    inspecting = new AbortController();
    const part = graph.parts.find((it) => it.name === name);
    picture.mark(name);
    fill(details, part && inspect(view, graph, part, inspecting.signal));
  };
  const picture = drawGraph(graph, (part) => {
    view.remember({ part, stream: null, where: null });
    choose(part);
    details.scrollIntoView({ block: "nearest" });
  });
  choose(view.params.get("part"));
  const hint = h(
    "p",
    { class: "faint" },
    "Edges show records a second (… until that is measured), and where a route queues, how many wait or were lost. Click a spy or stone to tap it.",
  );
  view.root.append(
    h(
      "section",
      { class: "card", "aria-label": "Picture" },
      hint,
      graph.parts.length > 0 ? picture.element : state("The graph is empty."),
    ),
    details,
    card("Routes", routes.element),
  );
  return (/** @type {Flows} */ flows) => {
    picture.update(flows);
    routes.set(flows.routes.filter((it) => it.guarantee !== null || it.delivered !== it.produced));
  };
}

/** @param {View} view */
async function logTab(view) {
  /** @typedef {{ time: string, who: string, what: string, detail: string }} Entry */
  /** @type {{ log: Entry[] }} */
  const { log } = await get("log", {}, view.signal);
  /** @type {Table<Entry>} */
  const table = new Table(
    "Log",
    [
      { title: "Time, UTC", value: (it) => moment(it.time) },
      { title: "Who", value: (it) => it.who },
      { title: "What", value: (it) => it.what },
      { title: "Detail", value: (it) => it.detail },
    ],
    "Nothing has been changed yet.",
  );
  view.root.append(card("Changes", table.set(log.reverse())));
}

/** What is wrong anywhere in the graph. @param {Flows} flows */
function troubles({ troubles, stones, notes }) {
  const ofStones = stones.flatMap(({ stone, hosts, dropped, warnings }) =>
    [...Object.entries(dropped).map(([why, records]) => `dropped ${whole(records)}: ${why}`), ...warnings].map(
      (text) => `${stone} on ${hosts}: ${text}`,
    ),
  );
  return [
    ...troubles.slice(0, 10).map((it) => h("p", { class: "problem" }, `${it.part} on ${it.hosts}: ${it.why}`)),
    ...[...notes, ...ofStones].slice(0, 10).map((text) => h("p", { class: "warn" }, text)),
  ];
}

/** @param {View} view */
export async function showGraph(view) {
  /** @type {Graph | null} */
  const graph = await get("graph", {}, view.signal);
  const tab = view.params.get("tab") ?? "picture";
  const links = Object.entries(TABS).map(([name, text]) =>
    h(
      "a",
      { href: name === "picture" ? "/graph" : `/graph?tab=${name}`, "aria-current": name === tab && "page" },
      text,
    ),
  );
  const [canary, notes] = [h("span", { class: "badge zoom", hidden: true }), h("div", { class: "stack" })];
  fill(
    view.root,
    h("div", { class: "row" }, h("h1", {}, graph ? `Graph ${graph.graph}` : "Graph"), canary),
    h("nav", { "aria-label": "Parts of this view" }, links),
    notes,
  );
  /** @type {(flows: Flows) => void} */
  let update = () => {};
  if (tab === "file") view.root.append(editor(view, graph));
  else if (tab === "log") return logTab(view);
  else if (!graph)
    view.root.append(
      h(
        "p",
        { class: "state" },
        "No graph is deployed yet. ",
        h("a", { href: "/graph?tab=file" }, "Write one"),
        ", or run cairn deploy.",
      ),
    );
  else if (tab === "spies") return view.root.append(card("Spies", spyTable(view, {}).elements));
  else update = pictureTab(view, graph);
  const work = async (/** @type {AbortSignal} */ round) => {
    /** @type {Flows} */
    const flows = await get("flows", {}, round);
    const isNews = isOutdated(graph, flows);
    if (isNews && tab !== "file") view.change({});
    canary.hidden = !flows.canary;
    canary.textContent = flows.canary && `graph ${flows.canary.graph} is being tried on ${flows.canary.hosts}`;
    fill(
      notes,
      isNews && h("p", { class: "warn" }, `Graph ${flows.graph} has been deployed meanwhile.`),
      troubles(flows),
    );
    update(flows);
    return Math.max(2000, 1000 * flows.refresh);
  };
  repeat(view.signal, work, (error) => fill(notes, problem(error)));
}
