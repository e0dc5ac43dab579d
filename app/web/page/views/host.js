// One host: its charts, its zooms and its spies.

import { address, get, isOutdated, repeat } from "../api.js";
import { Board } from "../board.js";
import { forAdmins, runZoom, spyTable } from "../commands.js";
import { action, card, fill, form, h, problem, select, state } from "../dom.js";
import { FieldPicker } from "../fields.js";
import { quantity } from "../format.js";
import { isAway, remarks } from "../heatmap.js";
import { RangePicker } from "../range.js";

/** @import { Graph, Hosts, Panel, Spy, Table, View } from "../types.js" */

/** The charts that the address adds, each as `STREAM/FIELD`. @param {View} view @param {Graph} graph @param {Table[]} tables @returns {Panel[]} */
function added({ params }, graph, tables) {
  return params.getAll("chart").flatMap((text) => {
    const [stream = "", ...rest] = text.split("/");
    const [field, table] = [rest.join("/"), tables.find((it) => it.stream === stream)?.name ?? null];
    const known = graph.streams.find((it) => it.name === stream);
    const isThere = known && (known.open || known.fields.some((it) => it.field === field));
    return isThere
      ? [{ title: `${stream} · ${field}`, spy: known.from, reading: { stream, fields: [field], of: null }, table }]
      : [];
  });
}

/**
 * Adds a host's charts to a view, with the controls for their range and for a zoom.
 * @param {View} view
 * @param {Graph} graph
 * @param {Table[]} tables
 * @param {string} host
 */
export async function hostCharts(view, graph, tables, host) {
  const { signal } = view;
  /** @type {{ panels: Panel[] }} */
  const { panels } = await get("panels", { on: host }, signal);
  const own = added(view, graph, tables);
  const board = new Board([...own, ...panels], {
    hosts: host,
    hostCount: 1,
    subscribes: true,
    signal,
    zoom: (span) => range.zoom(span),
  });
  const range = new RangePicker(view, (chosen) => board.show(chosen));
  own.forEach(({ title, reading }, at) => {
    const onclick = () =>
      view.change({
        chart: view.params.getAll("chart").filter((it) => it !== `${reading.stream}/${reading.fields[0]}`),
      });
    board.cards[at]?.chart.head.append(
      h("button", { class: "plain faint", "aria-label": `Remove ${title}`, onclick }, "✕"),
    );
  });

  const heard = (/** @type {Spy[]} */ spies) => {
    for (const card of board.cards) {
      const spy = spies.find((it) => it.spy === card.panel.spy);
      card.isUnsupported = spy?.state === "unsupported" && !own.includes(card.panel);
      card.excuse =
        spies.length === 0
          ? "The host does not answer."
          : spy && spy.state !== "running"
            ? `The spy ${spy.spy} is ${spy.state}.`
            : "";
    }
    board.draw();
  };
  const spies = spyTable(view, { on: host, heard });

  const describe = (/** @type {Graph["zooms"][0]} */ { name, lasts }) =>
    /** @type {[string, string]} */ ([name, `${name}, for ${quantity(lasts, "s")}`]);
  const zoom = select("Zoom", graph.zooms.map(describe));
  const start = async () => {
    await runZoom(zoom.value, "start", { on: host });
    // The finer samples show only where a pixel is short.
    range.live("1m");
    spies.refresh();
  };
  const stop = () => runZoom(zoom.value, "stop", { on: host }).then(spies.refresh);
  const zooming =
    graph.zooms.length > 0
      ? [
          zoom,
          action("Start zoom", start, { class: "primary", ...forAdmins(view) }),
          action("Stop zoom", stop, forAdmins(view)),
        ]
      : h("span", { class: "faint" }, "The graph has no zoom. Enable a spy below at a shorter interval.");

  const picker = new FieldPicker(graph, tables, null, null);
  const add = () =>
    picker.field.value &&
    view.change({
      chart: [...new Set([`${picker.stream.value}/${picker.field.value}`, ...view.params.getAll("chart")])],
    });
  const adding = form(add, picker.elements, h("button", {}, "Add a chart"));
  view.root.append(
    h("div", { class: "row spread" }, range.element, h("div", { class: "row" }, zooming)),
    board.element,
    adding,
    card("Spies", spies.elements),
  );
  range.apply();
}

/** @param {View} view */
export async function showHost(view) {
  const [{ signal }, name] = [view, view.params.get("name") ?? ""];
  if (!name) return fill(view.root, state("The address names no host. Choose one on the heat map."));
  document.title = `${name} · Cairn`;
  /** @type {[Graph | null, { tables: Table[] }]} */
  const [graph, { tables }] = await Promise.all([get("graph", {}, signal), get("tables", {}, signal)]);
  if (name === "all" || /[[,]/.test(name) || Object.hasOwn(graph?.groups ?? {}, name)) {
    const link = h("a", { href: address("/", { on: name }) }, "See them on the heat map.");
    return fill(view.root, h("p", { class: "state" }, `${name} names several hosts. `, link));
  }
  const [badges, note] = [h("div", { class: "row" }), h("div", { class: "stack" })];
  fill(view.root, h("div", { class: "row" }, h("h1", {}, name), badges), note);
  const work = async (/** @type {AbortSignal} */ round) => {
    /** @type {Hosts} */
    const status = await get("hosts", { on: name }, round);
    if (isOutdated(graph, status)) view.change({});
    const host = status.hosts.find((it) => it.host === name);
    const badge = (/** @type {string} */ text) =>
      h(
        "span",
        { class: `badge ${text.startsWith("zoom") ? "zoom" : /^(silenced|simulated)$/.test(text) ? "" : "bad"}` },
        text,
      );
    const jobs = host?.jobs.map((id) => h("a", { class: "badge", href: address("/job", { id }) }, `job ${id}`));
    const presence = host && host.state !== "other" ? !isAway(host) && "up" : "no patrol of this name has joined";
    fill(
      badges,
      presence && h("span", { class: "badge" }, presence),
      host && remarks({ ...host, jobs: [] }).map(badge),
      jobs,
    );
    fill(note);
    return Math.max(2000, 1000 * status.refresh);
  };
  repeat(signal, work, (error) => fill(note, problem(error)));
  if (graph) await hostCharts(view, graph, tables, name);
  else view.root.append(state("No graph is deployed, so there is nothing to chart."));
}
