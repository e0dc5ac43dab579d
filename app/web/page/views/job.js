// One job: its report, how its nodes compare, their charts, and its I/O.

import { address, get, now, repeat } from "../api.js";
import { bars } from "../bars.js";
import { Board } from "../board.js";
import { forAdmins, runZoom } from "../commands.js";
import { action, card, fill, h, problem, select, state } from "../dom.js";
import { count } from "../format.js";
import { hostLink } from "./cluster.js";
import { ioCard } from "./job-io.js";
import { amount, figure } from "./jobs.js";

/** @import { Graph, Job, Panel, Span, Table, View } from "../types.js" */

/** @type {[title: string, name: string, unit: string][]} */
const PER_NODE = [
  ["CPU time", "cpu_seconds", "s"],
  ["Peak memory", "peak_memory_bytes", "bytes"],
  ["Largest process", "max_rss_bytes", "bytes"],
  ["Read", "read_bytes", "bytes"],
  ["Written", "write_bytes", "bytes"],
  ["GPU use", "gpu_utilization", "%"],
  ["Energy", "energy_joules", "J"],
];
/** With more nodes than twice this, only the highest and the lowest are shown. */
const ENDS = 20;

/** @param {Job} job */
function comparisons({ report: { per_node: nodes } }) {
  return PER_NODE.filter(([, name]) => nodes.length > 1 && nodes.some((node) => figure(node, name))).map(
    ([title, name, unit]) => {
      const rows = nodes.map((node) => ({
        label: hostLink(node.host),
        value: figure(node, name),
        text: amount(node, name, unit),
      }));
      rows.sort((a, b) => (b.value ?? -1) - (a.value ?? -1));
      const between = { label: `${count(rows.length - 2 * ENDS, "node")} between`, value: null, text: "" };
      return card(
        `${title} by node`,
        bars(
          `${title} of each node`,
          rows.length > 2 * ENDS + 1 ? [...rows.slice(0, ENDS), between, ...rows.slice(-ENDS)] : rows,
        ),
      );
    },
  );
}

/** The job's own totals as they grew, and what its hosts did meanwhile. @param {Job} job @param {Table[]} tables @param {Panel[]} ofHosts @returns {Panel[]} */
function panelsOf({ report }, tables, ofHosts) {
  const has = (/** @type {Table} */ table, /** @type {string} */ name) => table.columns.some((it) => it.field === name);
  const running = tables.find(
    (table) => table.stream.endsWith(".running") && has(table, "job") && has(table, "cpu_seconds"),
  );
  const own = [
    ["CPU time so far", "cpu_seconds"],
    ["Peak memory so far", "peak_memory_bytes"],
    ["Written so far", "write_bytes"],
  ];
  const ofJob = own
    .filter(([, name = ""]) => running && figure(report, name))
    .map(([title = "", name = ""]) => ({
      title,
      spy: null,
      table: running?.name ?? null,
      key: `job=${report.job}`,
      reading: { stream: "", fields: [name], of: null },
    }));
  const whole = ofHosts.filter((it) => it.table !== null && !it.title.startsWith("CPU per core"));
  return [
    ...ofJob,
    ...whole.map((it) => ({
      ...it,
      title: `${it.title}, whole node`,
      reading: { ...it.reading, fields: it.reading.fields.slice(0, 1) },
    })),
  ];
}

/** @param {View} view @param {Job} job */
async function charts(view, job) {
  const [{ signal }, { report, hosts }] = [view, job];
  /** @type {[{ tables: Table[] }, { panels: Panel[] }]} */
  const [{ tables }, { panels }] = await Promise.all([get("tables", {}, signal), get("panels", { on: hosts }, signal)]);
  const whole = () => {
    const [from, to] = [
      report.started ? Date.parse(report.started) : now() - 3_600_000,
      report.state === "ended" && report.ended ? Date.parse(report.ended) : now(),
    ];
    const margin = Math.max(2000, (to - from) / 50);
    return { from: from - margin, to: to + margin };
  };
  const zoom = (/** @type {Span | null} */ span) => {
    view.remember({ from: span && new Date(span.from).toISOString(), to: span && new Date(span.to).toISOString() });
    show();
  };
  const board = new Board(panelsOf(job, tables, panels), {
    hosts,
    hostCount: Math.max(2, report.per_node.length),
    subscribes: false,
    signal,
    zoom,
  });
  const back = h("button", { onclick: () => zoom(null) }, "The whole job");
  const chosen = () => ({
    from: Date.parse(view.params.get("from") ?? ""),
    to: Date.parse(view.params.get("to") ?? ""),
  });
  const show = () => {
    back.hidden = !(chosen().from < chosen().to);
    board.show(back.hidden ? whole() : chosen());
  };
  const head = h(
    "div",
    { class: "row" },
    h("h2", {}, "Over time"),
    h("span", { class: "faint" }, "Times are in UTC. Drag on a chart to zoom in."),
    back,
  );
  view.root.append(
    head,
    board.cards.length > 0 ? board.element : state("No store keeps samples of this job or its nodes."),
  );
  show();
  return () => back.hidden && show();
}

/** @param {View} view */
export async function showJob(view) {
  const [{ signal }, id] = [view, view.params.get("id") ?? ""];
  if (!id) return fill(view.root, state("The address names no job. Choose one from the list."));
  document.title = `Job ${id} · Cairn`;
  /** @type {[Job, Graph | null]} */
  const [first, graph] = await Promise.all([get("job", { id }, signal), get("graph", {}, signal)]);
  const [heading, facts, nodes, note] = [
    h("h1"),
    h("dl", { class: "facts" }),
    h("div", { class: "charts" }),
    h("div", { class: "stack" }),
  ];
  const zooms = graph?.zooms.toSorted((a, b) => Number(b.of_job) - Number(a.of_job)).map((it) => it.name) ?? [];
  const zoom = select("Zoom", zooms);
  const canZoom = first.report.state === "running" && first.report.source !== "run" && zooms.length > 0;
  const zooming = canZoom && [
    zoom,
    action("Start zoom", () => runZoom(zoom.value, "start", { job: id }), { class: "primary", ...forAdmins(view) }),
  ];
  const links = h(
    "div",
    { class: "row" },
    h("a", { href: address("/", { job: id }) }, "Its nodes on the heat map"),
    zooming,
  );
  const io = ioCard(view, id);
  fill(view.root, h("div", { class: "row spread" }, heading, links), note, card("Report", facts), io.element, nodes);
  const show = (/** @type {Job} */ job) => {
    fill(heading, job.heading);
    fill(
      facts,
      job.lines.flatMap(([label, text]) => [label && h("dt", {}, label), h("dd", {}, text)]),
    );
    fill(nodes, comparisons(job));
    nodes.hidden = nodes.childElementCount === 0;
    fill(note, /** @type {string[]} */ (job.report.warnings).map(problem));
    io.update(job);
  };
  show(first);
  const advance = await charts(view, first);
  let isFirst = true;
  const work = async (/** @type {AbortSignal} */ round) => {
    const began = performance.now();
    /** @type {Job} */
    const job = isFirst ? first : await get("job", { id }, round);
    if (job.report.state !== first.report.state || job.hosts !== first.hosts) {
      view.change({});
    } else if (!isFirst) {
      show(job);
      advance();
    }
    isFirst = false;
    // The last records of a job's nodes and processes come a little after its end.
    const isSettled = job.report.state === "ended" && now() - Date.parse(job.report.ended ?? "") > 30_000;
    return isSettled ? Infinity : Math.max(5000, 20 * (performance.now() - began));
  };
  repeat(signal, work, (error) => fill(note, problem(error)));
}
