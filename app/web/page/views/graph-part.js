// One spy or stone: its keys, a tap on its records, and for a spy its switches.

import { address, lines, parse, repeat } from "../api.js";
import { spyTable } from "../commands.js";
import { card, fill, form, h, labelled, problem, select } from "../dom.js";
import { count, exact, whole } from "../format.js";
import { Table } from "../table.js";

/** @import { Cell, Graph, Part, View } from "../types.js" */
/** @typedef {Record<string, Cell>} Row */

const [KEPT, MOST_FIELDS] = [50, 60];
/** A tap that brings more records a second than this pauses itself. Nobody can read them, and the hosts pay for each. */
const FLOOD = 1000;

/** @param {View} view @param {string[]} streams @param {AbortSignal} signal */
function tapCard(view, streams, signal) {
  const stream = select("Stream", streams, view.params.get("stream"));
  const on = h("input", { size: 16, placeholder: "all", value: view.params.get("on") });
  const where = h("input", { size: 24, placeholder: "an expression", value: view.params.get("where") });
  const [note, pause] = [
    h("div", { class: "stack" }),
    h("button", { type: "button", onclick: () => (tapping.signal.aborted ? start() : stop("Paused.")) }),
  ];
  /** @type {Table<Row>} */
  const table = new Table("Records", [], "Waiting for a record…");
  table.element.classList.add("data");
  let tapping = new AbortController();
  signal.addEventListener("abort", () => tapping.abort());

  const stop = (/** @type {string} */ why) => {
    tapping.abort();
    pause.textContent = "Resume";
    fill(note, h("p", { class: "warn" }, why));
  };
  const show = (/** @type {Row[]} */ rows) => {
    const names = [...new Set(rows.flatMap(Object.keys))].slice(0, MOST_FIELDS);
    table.columns = names.map((title) => ({
      title,
      isNumber: rows.some((row) => ["number", "bigint"].includes(typeof row[title])),
      value: (row) => (typeof row[title] === "number" ? row[title] : exact(row[title])),
      show: (row) => ((row[title] ?? null) === null ? h("i", { class: "faint" }, "null") : exact(row[title])),
    }));
    table.set(rows);
    return names.length === MOST_FIELDS ? ` Only the first ${MOST_FIELDS} fields are shown.` : "";
  };
  const work = async (/** @type {string} */ path, /** @type {AbortSignal} */ round) => {
    let [total, missed, second, inSecond, away, timer] = [0, 0, 0, 0, "", 0];
    /** @type {Row[]} */
    let rows = [];
    const draw = () => {
      timer = 0;
      const cut = show(rows);
      const about = `${count(total, "record")} so far, the newest first.${cut}${missed ? ` ${whole(missed)} missed.` : ""}${away && ` Not reached: ${away}.`}`;
      if (!round.aborted) fill(note, h("p", { class: "faint" }, about));
    };
    for await (const texts of lines(path, null, round)) {
      const records = texts.filter((text) => !text.startsWith('{"notice"'));
      for (const notice of texts.filter((text) => text.startsWith('{"notice"')).map((text) => JSON.parse(text))) {
        [missed, away] = [missed + (notice.records ?? 0), notice.unreachable ?? away];
      }
      rows = [
        ...records
          .slice(-KEPT)
          .map((text) => /** @type {Row} */ (parse(text)))
          .reverse(),
        ...rows,
      ].slice(0, KEPT);
      [total, inSecond] = [
        total + records.length,
        records.length + (second === Math.floor(Date.now() / 1000) ? inSecond : 0),
      ];
      second = Math.floor(Date.now() / 1000);
      timer ||= setTimeout(draw, 250);
      if (inSecond > FLOOD)
        stop(`Paused, since over ${whole(FLOOD)} records came in a second. Narrow it by hosts or a condition.`);
    }
    return 0;
  };
  const start = () => {
    tapping.abort();
    tapping = new AbortController();
    pause.textContent = "Pause";
    table.set([]);
    const path = address("subscribe", { stream: stream.value, on: on.value.trim(), where: where.value.trim() });
    repeat(
      tapping.signal,
      (round) => work(path, round),
      (error) => [stop(""), fill(note, problem(error))],
    );
  };
  const apply = () => {
    view.remember({ stream: stream.value, on: on.value.trim(), where: where.value.trim() });
    start();
  };
  stream.addEventListener("change", apply);
  start();
  const controls = form(
    apply,
    labelled("Stream", stream),
    labelled("Hosts or group", on),
    labelled("Where", where),
    h("button", {}, "Apply"),
    pause,
  );
  return h("div", { class: "stack records" }, controls, note, table.element);
}

/** Nothing comes out of a sink, so it shows what goes in. @param {View} view @param {Graph} graph @param {Part} part @param {AbortSignal} signal */
export function inspect(view, graph, part, signal) {
  const outputs = graph.streams.filter((stream) => stream.from === part.name).map((stream) => stream.name);
  const inputs = graph.edges.filter((edge) => edge.to === part.name).map((edge) => edge.stream);
  return card(
    `${part.name}: ${part.kind} ${part.part === "bridge" ? "to" : `${part.part} on`} ${part.on}`,
    part.keys.trim() && h("pre", {}, part.keys.trim()),
    part.part === "spy" && spyTable(view, { only: part.name, signal }).elements,
    tapCard(view, outputs.length > 0 ? outputs : inputs, signal),
  );
}
