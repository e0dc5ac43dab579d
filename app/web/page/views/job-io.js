// A job's traced I/O: its findings, a timeline of its ranks, and its files.

import { get } from "../api.js";
import { drawTicks, valueAxis } from "../axes.js";
import { swatch, themed } from "../colours.js";
import { Cursor, KEYS } from "../cursor.js";
import { card, fill, h, reason, select, state } from "../dom.js";
import { count, quantity, shortened, whole } from "../format.js";
import { Surface } from "../surface.js";
import { Table } from "../table.js";

/** @import { Job, Span, Timeline, Trace, TracedFile, View } from "../types.js" */

/** For writes, syncs, reads, metadata and MPI, as `cairn trace export` has them. */
const COLOURS = ["line3", "line5", "line0", "line2", "line7"];

/** A row for each rank. A colour's height is its share of that moment. */
class Lanes {
  /** @param {AbortSignal} signal @param {(span: Span) => void} zoom */
  constructor(signal, zoom) {
    /** @type {Timeline | null} */
    this.timeline = null;
    this.surface = new Surface(`Timeline of the ranks. ${KEYS}`, signal, (...where) => this.paint(...where));
    this.cursor = new Cursor(this.surface, zoom);
    this.surface.say("");
  }

  /** @param {Timeline} timeline */
  set(timeline) {
    this.timeline = timeline;
    const pitch = Math.max(2, Math.min(30, Math.floor(520 / timeline.rows.length)));
    this.surface.element.style.height = `${pitch * timeline.rows.length + 26}px`;
    this.surface.redraw();
  }

  /** @param {CanvasRenderingContext2D} context @param {number} width @param {number} height */
  paint(context, width, height) {
    if (!this.timeline) return;
    const [{ rows, activities, from, to }, { cursor }] = [this.timeline, this];
    const left = 12 + Math.max(...rows.map((row) => context.measureText(shortened(row.name, 24)).width));
    const box = (cursor.box = { left, top: 0, width: width - left - 8, height: height - 26 });
    [cursor.span, cursor.rows] = [{ from, to }, rows.length];
    const [pitch, colours] = [box.height / rows.length, COLOURS.map(themed)];
    const [tall, faint, sunk] = [pitch - (pitch >= 12 ? 4 : pitch >= 4 ? 1 : 0), themed("faint"), themed("sunk")];
    rows.forEach(({ name, columns }, row) => {
      [context.fillStyle, context.textAlign] = [faint, "right"];
      if (row % Math.ceil(13 / pitch) === 0)
        context.fillText(shortened(name, 24), left - 8, row * pitch + Math.max(6, tall / 2));
      columns.forEach((shares, at) => {
        if (!shares) return;
        const [x, end] = [at, at + 1].map((edge) => Math.round(left + (edge * box.width) / columns.length));
        const [wide, all] = [
          Math.max(1, (end ?? 0) - (x ?? 0)),
          Math.max(
            1,
            shares.reduce((sum, share) => sum + share, 0),
          ),
        ];
        context.fillStyle = sunk;
        context.fillRect(x ?? 0, row * pitch, wide, tall);
        shares.reduce(
          (bottom, share, kind) => {
            // The shortest call is still shown.
            const top = share > 0 ? Math.max(row * pitch, bottom - Math.max(1, (share / all) * tall)) : bottom;
            context.fillStyle = colours[kind] ?? "";
            context.fillRect(x ?? 0, top, wide, bottom - top);
            return top;
          },
          row * pitch + tall,
        );
      });
    });
    drawTicks(context, box, cursor.span, valueAxis(from, to, "s", Math.max(2, box.width / 130)).ticks);
    cursor.draw(context);
    const row = cursor.at && rows[cursor.row()];
    if (!cursor.at || !row) return this.surface.explain();
    const shares =
      row.columns[
        Math.min(row.columns.length - 1, Math.floor(((cursor.time() - from) / (to - from)) * row.columns.length))
      ];
    const parts = activities.flatMap((name, at) =>
      shares?.[at]
        ? [
            [
              swatch(COLOURS[at] ?? ""),
              `${name}: ${shares[at] > 0.001 ? quantity(100 * shares[at], "%") : "under 0.1%"}`,
            ],
          ]
        : [],
    );
    const none = shares ? "in no traced call" : "not running";
    this.surface.explain(
      [`${row.name}, ${quantity(cursor.time(), "s")} into the run`, ...(parts.length > 0 ? parts : [none])],
      cursor.at.x,
      cursor.at.y,
    );
  }
}

/** @returns {Table<TracedFile>} */
function fileTable() {
  /** @param {string} title @param {(file: TracedFile) => number} value @param {string | null} unit */
  const number = (title, value, unit) => ({
    title,
    isNumber: true,
    value,
    show: (/** @type {TracedFile} */ it) => (unit ? quantity(value(it), unit) : whole(value(it))),
  });
  return new Table(
    "Files",
    [
      { title: "File", value: (it) => it.path },
      number("Read", (it) => it.bytes_read, "bytes"),
      number("Reads", (it) => it.reads, null),
      number("Written", (it) => it.bytes_written, "bytes"),
      number("Writes", (it) => it.writes, null),
      number("Small writes", (it) => it.small_writes, null),
      number("Time in calls", (it) => it.read_seconds + it.write_seconds + it.sync_seconds + it.metadata_seconds, "s"),
    ],
    "It has read and written no file.",
  );
}

/** @param {View} view @param {string} id */
export function ioCard(view, id) {
  const [findings, drawing, files, more] = [
    h("div", { class: "stack" }),
    h("div", { class: "stack" }),
    fileTable(),
    h("p", { class: "faint" }),
  ];
  const lanes = new Lanes(view.signal, (span) => read(span));
  const [head, body] = [h("div", { class: "row" }), h("div", { class: "stack" })];
  let [index, directories, reading] = ["0", "", new AbortController()];
  view.signal.addEventListener("abort", () => reading.abort());

  /** @param {Span | null} span Seconds into the run. */
  const read = async (span) => {
    reading.abort();
    const { signal } = (reading = new AbortController());
    const range = span && { from: Math.max(0, span.from), to: span.to };
    try {
      /** @type {Trace} */
      const trace = await get(
        "job/trace",
        { id, index, width: Math.round(body.clientWidth || 1200), ...range },
        signal,
      );
      const found = trace.findings.map((it) =>
        h("div", { class: "finding" }, h("p", {}, it.summary), h("p", { class: "faint" }, it.advice)),
      );
      const gaps = [...trace.missing.map((text) => `Incomplete: ${text}`), ...trace.notes].map((text) =>
        h("p", { class: "warn" }, text),
      );
      fill(
        findings,
        h("h3", {}, "Findings"),
        found.length > 0 ? found : h("p", { class: "faint" }, "None of the usual causes of slow I/O was found."),
        gaps,
      );
      if (!trace.timeline)
        return fill(drawing, h("p", { class: "faint" }, "The traces have only counters, so there is no timeline."));
      const keys = trace.timeline.activities.map((name, at) => h("span", {}, swatch(COLOURS[at] ?? ""), name));
      const back = span && h("button", { onclick: () => read(null) }, "The whole run");
      fill(
        drawing,
        h("div", { class: "row" }, h("h3", {}, "Timeline"), back),
        lanes.surface.element,
        h("div", { class: "legend" }, keys, h("span", {}, swatch("sunk"), "in no traced call")),
      );
      lanes.set(trace.timeline);
    } catch (error) {
      if (signal.aborted) return;
      fill(findings, h("p", { class: "warn" }, `No findings or timeline: ${reason(error)}`));
      fill(drawing);
    }
  };

  const update = (/** @type {Job} */ { report: { traced_io: io } }) => {
    if (!io)
      return fill(
        body,
        h(
          "p",
          { class: "faint" },
          "No traced I/O has come. That takes a job under cairn trace run, an io spy, and that spy's next sample.",
        ),
      );
    if (!body.contains(findings)) fill(body, head, findings, drawing, h("h3", {}, "Files"), files.element, more);
    files.set(io.files);
    fill(more, io.more_files > 0 && `and ${count(io.more_files, "smaller file")}`);
    // Traces may be large, so those of a running job are read again only when that is asked for.
    if (io.traces.join("\n") === directories && findings.childElementCount > 0) return undefined;
    directories = io.traces.join("\n");
    const choice = select(
      "Trace directory",
      io.traces.map((path, at) => [String(at), path]),
      index,
    );
    choice.addEventListener("change", () => [(index = choice.value), read(null)]);
    fill(
      head,
      io.traces.length > 1 ? choice : h("code", {}, directories),
      io.traces.length > 0 && h("button", { onclick: () => read(null) }, "Read again"),
    );
    fill(findings, state("Reading the traces…"));
    return read(null);
  };
  return { element: card("I/O", body), update };
}
