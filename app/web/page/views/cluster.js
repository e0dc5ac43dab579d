// The cluster: a heat map of one number, and the hosts that stand out.

import { address, get, isOutdated, lines, repeat } from "../api.js";
import { valueAxis } from "../axes.js";
import { scale } from "../colours.js";
import { card, fill, form, h, labelled, problem, select } from "../dom.js";
import { FieldPicker, numbersOf, streamsOf } from "../fields.js";
import { count, natural, quantity, whole } from "../format.js";
import { HeatMap, isAway, sample } from "../heatmap.js";
import { hostCharts } from "./host.js";

/** @import { Colouring, Frame, Graph, Host, Hosts, Table, View } from "../types.js" */

const LISTED = 8;
const OTHER = "Another field";
/** If half of the values are older than this many seconds, and than three intervals, the page says so. */
const LATE = 10;

/** @param {string} host */
export const hostLink = (host) => h("a", { href: address("/host", { name: host }) }, host);

/** @param {View} view @param {Graph} graph @param {Table[]} tables @returns {Colouring | null} */
function colouringOf({ params }, graph, tables) {
  const stream = params.get("stream") ?? (graph.colourings.length > 0 ? null : streamsOf(graph)[0]);
  if (!stream) return graph.colourings[0]?.colouring ?? null;
  const field = params.get("field") ?? numbersOf(graph, tables, stream)[0]?.field ?? "";
  return { stream, field, of: params.get("of"), reduce: params.get("reduce") ?? "max", where: params.get("where") };
}

/** @param {View} view @param {Graph} graph @param {Table[]} tables @param {Colouring} colouring */
function colourControls(view, graph, tables, colouring) {
  const usual = graph.colourings.find((it) => address("", { ...it.colouring }) === address("", { ...colouring }));
  const preset = select("Colour by", [...graph.colourings.map((it) => it.title), OTHER], usual?.title ?? OTHER);
  const picker = new FieldPicker(graph, tables, colouring.stream, colouring.field);
  const reduce = select("Over its keys", [["max", "largest"], ["min", "smallest"], "mean", "sum"], colouring.reduce);
  const custom = h("div", { class: "row", hidden: Boolean(usual) }, picker.elements, labelled("Over its keys", reduce));
  preset.addEventListener("change", () => {
    const chosen = graph.colourings.find((it) => it.title === preset.value);
    if (chosen) view.change({ ...chosen.colouring });
    else custom.hidden = false;
  });
  custom.addEventListener("change", () =>
    view.change({
      stream: picker.stream.value,
      field: picker.field.value,
      reduce: reduce.value,
      of: null,
      where: null,
    }),
  );
  return h("div", { class: "row" }, graph.colourings.length > 0 && labelled("Colour by", preset), custom);
}

/** @param {string} title @param {[string, string][]} rows A host and what to say of it. */
function listOf(title, rows) {
  const more = rows.length > LISTED && h("p", { class: "faint" }, `and ${whole(rows.length - LISTED)} more`);
  return (
    rows.length > 0 &&
    card(
      title,
      h(
        "div",
        { class: "list" },
        rows.slice(0, LISTED).flatMap(([host, text]) => [hostLink(host), h("span", {}, text)]),
      ),
      more,
    )
  );
}

/** Holds what the two sources have said, and draws it. */
class Picture {
  /** @param {View} view */
  constructor(view) {
    this.map = new HeatMap(view.signal, (name) => view.go(address("/host", { name })));
    /** @type {Hosts | null} */
    this.status = null;
    /** @type {Map<string, number>} */
    this.places = new Map();
    /** @type {Frame | null} */
    this.frame = null;
    this.late = LATE;
    this.waiting = "Waiting for values…";
    this.tiles = h("div", { class: "tiles" });
    this.legend = h("div", { class: "legend" });
    this.lists = h("div", { class: "stack" });
    this.map.known = (host) => {
      const at = this.places.get(host) ?? -1;
      return { value: this.frame?.values[at] ?? null, age: this.frame?.ages[at] ?? null };
    };
    addEventListener("theme", () => this.draw(), { signal: view.signal });
  }

  /** Records may be about hosts that run no patrol, as those of a file or an exporter are. */
  gatherHosts() {
    const [known, members] = [this.status?.hosts ?? [], new Set(this.status?.hosts.map((it) => it.host))];
    const blank = {
      state: /** @type {const} */ ("other"),
      since: null,
      trouble: null,
      simulated: false,
      silenced: false,
      alerts: [],
      zooms: [],
      jobs: [],
    };
    const others = [...this.places.keys()].filter((host) => !members.has(host)).map((host) => ({ ...blank, host }));
    this.map.hosts = others.length > 0 ? [...known, ...others].sort((a, b) => natural(a.host, b.host)) : known;
  }

  /** @param {Frame | null} frame */
  take(frame) {
    if (!frame) this.places.clear();
    frame?.hosts.forEach((host) => this.places.set(host, this.places.size));
    this.frame = frame;
    if (frame?.hosts.length !== 0) this.gatherHosts();
    this.draw();
  }

  draw() {
    const { map, frame } = this;
    if (!this.status) return;
    const valued = map.hosts.flatMap(({ host }) => {
      const { value = null, age = null } = map.known(host) ?? {};
      return value === null ? [] : [{ host, value, age: age ?? 0 }];
    });
    valued.sort((a, b) => b.value - a.value);
    map.unit = frame?.unit ?? "";
    const [least, high] = [valued.at(-1)?.value ?? 0, Math.max(0, valued[0]?.value ?? 0)];
    // Values that lie far from zero, as temperatures do, get more of the colours, but never for a difference of a few percent.
    const low = least > high / 3 ? Math.min(least, 0.75 * high) : Math.min(0, least);
    // The scale holds still until the values leave it or fall far below it, or else the colours would flicker.
    const holds = low >= map.axis.from && high <= map.axis.to && high - low > (map.axis.to - map.axis.from) / 3;
    if (!holds || map.unit === "%") map.axis = valueAxis(low, high, map.unit);
    map.surface.say(
      map.hosts.length > 0
        ? ""
        : this.status.chosen === null
          ? "No patrol has joined yet. Start `cairn patrol` on each node."
          : "No host matches.",
    );
    map.surface.redraw();

    const age = Float64Array.from(valued, (it) => it.age).sort()[valued.length >> 1] ?? 0;
    const notes = [
      age > this.late && `Half of the values are over ${quantity(age, "s")} old.`,
      frame?.missed ? `${count(frame.missed, "record")} missed.` : "",
    ];
    const ramp =
      valued.length > 0
        ? scale(quantity(map.axis.from, map.unit), quantity(map.axis.to, map.unit))
        : frame && h("span", {}, this.waiting);
    const marks = [
      sample("empty", "no recent value"),
      sample("away", "silent"),
      sample("alert", "alert"),
      sample("zoom", "zoomed"),
    ];
    fill(
      this.legend,
      ramp,
      marks,
      notes.map((note) => note && h("span", { class: "warn" }, note)),
    );

    const those = (/** @type {(host: Host) => unknown} */ test) => map.hosts.filter(test);
    const [away, alerted, zoomed, simulated] = [
      those(isAway),
      those((it) => it.alerts.length),
      those((it) => it.zooms.length),
      those((it) => it.simulated),
    ];
    const tile = (/** @type {string} */ name, /** @type {string} */ figure, isBad = false) =>
      h("div", { class: "card" }, h("span", { class: "faint" }, name), h("b", { class: isBad && "bad" }, figure));
    const mean = valued.length > 0 ? valued.reduce((sum, it) => sum + it.value / valued.length, 0) : null;
    fill(
      this.tiles,
      tile(simulated.length > 0 ? `Hosts (${whole(simulated.length)} simulated)` : "Hosts", whole(map.hosts.length)),
      tile("With a value", whole(valued.length)),
      tile("Mean", quantity(mean, map.unit)),
      tile("Silent", whole(away.length), away.length > 0),
      tile("With alerts", whole(alerted.length), alerted.length > 0),
      tile("Zoomed", whole(zoomed.length)),
    );
    fill(
      this.lists,
      listOf(
        "Alerts",
        alerted.map((it) => [it.host, it.alerts.map(({ alert }) => alert).join(", ")]),
      ),
      listOf(
        "Silent",
        away.map((it) => [it.host, it.state === "absent" ? "never joined" : it.state]),
      ),
      listOf(
        "Zooms",
        zoomed.map((it) => [it.host, it.zooms.map(({ zoom }) => zoom).join(", ")]),
      ),
      map.hosts.length > 1 &&
        listOf(
          "Highest",
          valued.slice(0, LISTED).map((it) => [it.host, quantity(it.value, map.unit)]),
        ),
    );
  }
}

/** @param {View} view */
export async function showCluster(view) {
  const { params, signal } = view;
  /** @type {[Graph | null, { tables: Table[] }]} */
  const [graph, { tables }] = await Promise.all([get("graph", {}, signal), get("tables", {}, signal)]);
  const [picture, colouring] = [new Picture(view), graph && colouringOf(view, graph, tables)];
  const source = graph?.parts.find((part) => part.name === colouring?.stream);
  if (source?.enabled === false)
    picture.waiting = `No values: the spy ${source.name} is off until a zoom or a command turns it on.`;
  picture.late = Math.max(LATE, ...(graph?.parts ?? []).map((part) => 3 * (part.every ?? 0)));
  const on = h("input", {
    "aria-label": "Hosts or group",
    value: params.get("on"),
    list: "groups",
    size: 20,
    placeholder: "all",
  });
  const job = h("input", { "aria-label": "Job", value: params.get("job"), list: "jobs", size: 10, placeholder: "any" });
  const options = (/** @type {string[]} */ values) => values.slice(0, 500).map((value) => h("option", { value }));
  const [groups, jobs] = [
    h("datalist", { id: "groups" }, options(Object.keys(graph?.groups ?? {}))),
    h("datalist", { id: "jobs" }),
  ];
  const filter = form(
    () => view.change({ on: on.value.trim(), job: job.value.trim() }),
    labelled("Hosts or group", on),
    labelled("Job", job),
    h("button", {}, "Filter"),
    groups,
    jobs,
  );
  const [hostsProblem, valuesProblem] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const noGraph =
    !graph &&
    h(
      "p",
      { class: "faint" },
      "No graph is deployed, so the hosts have no values yet. ",
      h("a", { href: "/graph?tab=file" }, "Write one."),
    );
  const controls = h(
    "div",
    { class: "row spread" },
    graph && colouring ? colourControls(view, graph, tables, colouring) : h("span"),
    filter,
  );
  const map = h(
    "section",
    { class: "card", "aria-label": "Heat map" },
    controls,
    noGraph,
    hostsProblem,
    valuesProblem,
    picture.map.surface.element,
    picture.legend,
  );
  fill(
    view.root,
    h("h1", { class: "unseen" }, "Cluster"),
    picture.tiles,
    h("div", { class: "beside" }, map, picture.lists),
  );

  /** @param {string | null} hosts @param {AbortSignal} round */
  const follow = async (hosts, round) => {
    try {
      for await (const texts of lines(address("heat", { ...colouring, on: hosts }), null, round)) {
        fill(valuesProblem);
        texts.forEach((text) => picture.take(JSON.parse(text)));
      }
    } finally {
      picture.take(null);
    }
    return 0;
  };
  let [following, hasCharts] = [new AbortController(), false];
  signal.addEventListener("abort", () => following.abort());
  const work = async (/** @type {AbortSignal} */ round) => {
    /** @type {Hosts} */
    const status = await get("hosts", { on: params.get("on"), job: params.get("job") }, round);
    if (isOutdated(graph, status)) {
      view.change({});
      return Infinity;
    }
    if (status.chosen !== picture.status?.chosen) {
      following.abort();
      following = new AbortController();
      if (colouring?.field && status.chosen !== "")
        repeat(
          following.signal,
          (it) => follow(status.chosen, it),
          (error) => fill(valuesProblem, problem(error)),
        );
    }
    if (status.jobs.join() !== picture.status?.jobs.join()) fill(jobs, options(status.jobs));
    picture.status = status;
    picture.gatherHosts();
    picture.draw();
    fill(hostsProblem);
    // A map of one cell says little.
    const [only, ...others] = status.hosts;
    if (view.session.alone && graph && only && others.length === 0 && !hasCharts) {
      hasCharts = true;
      await hostCharts(view, graph, tables, only.host);
    }
    return Math.max(2000, 1000 * status.refresh);
  };
  repeat(signal, work, (error) => [fill(hostsProblem, problem(error)), picture.map.surface.say("")]);
}
