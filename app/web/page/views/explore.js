// SQL over history, with its result as a chart, a table and a CSV file.

import { get, parse, request } from "../api.js";
import { bars } from "../bars.js";
import { Chart } from "../chart.js";
import { action, card, download, fill, h, problem, state } from "../dom.js";
import { count, exact, natural, quantity } from "../format.js";
import { Table } from "../table.js";

/** @import { Cell, Point, Result, Span, Table as Stored, View } from "../types.js" */

const [MOST_CHARTS, MOST_BARS, MOST_LINES] = [12, 100, 2000];
const TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/;

/** @param {string} name */
const quoted = (name) =>
  /^[a-z_]\w*$/i.test(name) &&
  !/^(index|group|order|table|values|set|to|in|is|on|by|as|check|default|limit|from|where|when|case|end|all|commit)$/i.test(
    name,
  )
    ? name
    : `"${name.replaceAll('"', '""')}"`;

/** @param {Stored} table */
function example({ name, columns }) {
  const number = columns.find((it) => it.role === "gauge" && /^[fiu]64$/.test(it.type));
  if (!number) return `SELECT * FROM ${quoted(name)}\nWHERE time > ago('10m') LIMIT 100`;
  return `SELECT bucket(time, '10s') AS t, host, max(${quoted(number.name)}) AS ${quoted(number.name)}\nFROM ${quoted(name)}\nWHERE time > ago('10m')\nGROUP BY 1, 2`;
}

/** Each point stands for the usual distance between two, so a missing row is a gap. @param {Point[]} points */
function spaced(points) {
  points.sort((a, b) => a.time - b.time);
  const steps = Float64Array.from(points.slice(1), (point, at) => point.time - (points[at]?.time ?? 0))
    .filter((step) => step > 0)
    .sort();
  return points.map((point) => ({ ...point, span: steps[(steps.length - 1) >> 1] ?? 0 }));
}

/** A chart for each column of numbers: over the column of times if there is one, and else a bar for each row. @param {Result} result @param {AbortSignal} signal */
function chartsOf({ columns, rows }, signal) {
  const all = (/** @type {number} */ at, /** @type {(cell: Cell) => boolean} */ test) =>
    rows.some((row) => row[at] !== null) && rows.every((row) => row[at] === null || test(row[at] ?? null));
  const places = columns.map((_, at) => at);
  const times = places.filter((at) => all(at, (cell) => typeof cell === "string" && TIME.test(cell)));
  const numbers = places.filter((at) => all(at, (cell) => typeof cell === "number" || typeof cell === "bigint"));
  const names = places.filter((at) => !numbers.includes(at) && !times.includes(at) && all(at, () => true));
  const label = (/** @type {Cell[]} */ row) => names.map((at) => exact(row[at])).join(" ");
  const [time] = times;
  const more =
    numbers.length > MOST_CHARTS ? [state(`Only the first ${MOST_CHARTS} columns of numbers are charted.`)] : [];
  const charts = numbers.slice(0, MOST_CHARTS).map((at) => {
    const [title, value] = [
      columns[at] ?? "",
      (/** @type {Cell[]} */ row) => (row[at] === null ? null : Number(row[at])),
    ];
    if (time === undefined) {
      const shown = rows.slice(0, MOST_BARS).map((row, index) => ({
        label: label(row) || `row ${index + 1}`,
        value: value(row),
        text: quantity(value(row)),
      }));
      return card(
        rows.length > MOST_BARS ? `${title}, in the first ${MOST_BARS} rows` : title,
        bars(`Bars of ${title}`, shown),
      );
    }
    const groups = Map.groupBy(
      rows.filter((row) => row[time] !== null),
      label,
    );
    const point = (/** @type {Cell[]} */ row) => ({ time: Date.parse(String(row[time])), span: 0, value: value(row) });
    const lines = [...groups]
      .slice(0, MOST_LINES)
      .map(([name, own]) => ({ label: name || title, points: spaced(own.map(point)) }))
      .sort((a, b) => natural(a.label, b.label));
    const moments = lines.flatMap((line) => line.points.map((it) => it.time));
    const [from, to] = [Math.min(...moments), Math.max(...moments)];
    const whole = from < to ? { from, to } : { from: from - 1000, to: to + 1000 };
    const back = h("button", { class: "plain faint", hidden: true, onclick: () => show(whole) }, "Show all");
    const show = (/** @type {Span} */ span) => {
      back.hidden = span === whole;
      chart.set(lines, "", span, "No row is in this range.");
    };
    const chart = new Chart(title, signal, show);
    fill(chart.remark, groups.size > MOST_LINES && `the first ${MOST_LINES} series `, back);
    chart.element.classList.toggle("tall", numbers.length === 1);
    show(whole);
    return chart.element;
  });
  return [...charts, ...more];
}

/** @param {Result} result */
function tableOf({ columns, rows }) {
  const table = new Table(
    "Result",
    columns.map((name, at) => ({
      title: columns.indexOf(name) === at ? name : `${name} (${at + 1})`,
      isNumber: rows.some((row) => ["number", "bigint"].includes(typeof row[at])),
      value: (/** @type {Cell[]} */ row) =>
        typeof row[at] === "number" || typeof row[at] === "bigint" || row[at] === null ? row[at] : exact(row[at]),
      show: (/** @type {Cell[]} */ row) =>
        row[at] === null
          ? h("i", { class: "faint" }, "null")
          : h("span", { title: exact(row[at]).length > 60 && exact(row[at]) }, exact(row[at])),
    })),
    "The query gives no row.",
  );
  table.element.classList.add("data");
  return table.set(rows);
}

/** @param {string} sql */
async function save(sql) {
  const response = await request("query", { sql, format: "csv" }, null);
  const file = await response
    .blob()
    .catch(() => Promise.reject(new Error("The query failed before its end, so nothing was saved.")));
  download(file, "cairn.csv");
}

/** @param {View} view */
export async function showExplore(view) {
  /** @type {{ tables: Stored[] }} */
  const { tables } = await get("tables", {}, view.signal);
  const text = h("textarea", { "aria-label": "SQL", rows: 6, spellcheck: "false" });
  const first = tables.find((it) => it.name === "load") ?? tables[0];
  text.value = view.params.get("sql") ?? (first ? example(first) : "SELECT * FROM cairn_tables");
  const output = h("div", { class: "stack", "aria-live": "polite" }, state("Run the query to see its result."));
  let running = new AbortController();
  view.signal.addEventListener("abort", () => running.abort());
  const run = async () => {
    running.abort();
    const [{ signal }, sql] = [(running = new AbortController()), text.value];
    // The server takes addresses of up to 64 KiB.
    view.remember({ sql: encodeURIComponent(sql).length < 30_000 ? sql : null });
    fill(output, state("Running…"));
    try {
      const result = /** @type {Result} */ (parse(await (await request("query", { sql }, signal)).text()));
      const cut =
        result.truncated && "There are more rows than these, and the charts lack them too. The CSV file has all.";
      const warnings = [cut, ...result.warnings].map((it) => it && h("p", { class: "warn" }, it));
      const charts = chartsOf(result, signal);
      fill(
        output,
        warnings,
        charts.length > 1 ? h("div", { class: "charts" }, charts) : charts,
        card(count(result.rows.length, "row"), tableOf(result)),
      );
    } catch (error) {
      if (!signal.aborted) fill(output, problem(error));
    }
  };
  text.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run());
  const about = (/** @type {Stored} */ table) => {
    const onclick = () => [(text.value = example(table)), run()];
    const columns = table.columns.flatMap((it) => [
      h("code", {}, it.name),
      h(
        "span",
        { class: "faint" },
        [it.unit, it.role === "gauge" ? "" : it.role].filter(Boolean).join(", ") || it.type,
      ),
    ]);
    return h(
      "details",
      {},
      h("summary", {}, table.name),
      h(
        "div",
        { class: "list" },
        h("button", { onclick, "aria-label": `Try ${table.name}` }, "Try it"),
        h("span"),
        columns,
      ),
    );
  };
  const none = state("History has no table yet. A graph needs a store stone to keep any.");
  const buttons = h(
    "div",
    { class: "row" },
    h("button", { class: "primary", onclick: run }, "Run"),
    action("Download CSV", () => save(text.value)),
    h("span", { class: "faint" }, "Ctrl+Enter runs it. Times are in UTC."),
  );
  const left = h(
    "div",
    { class: "stack" },
    h("section", { class: "card", "aria-label": "Query" }, text, buttons),
    output,
  );
  fill(
    view.root,
    h("h1", {}, "Explore"),
    h(
      "div",
      { class: "beside" },
      left,
      card("Tables", h("div", { class: "scroll" }, tables.length > 0 ? tables.map(about) : none)),
    ),
  );
  if (view.params.has("sql")) run();
}
