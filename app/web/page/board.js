// Charts of some hosts over one range. Their past comes from history, and what is newer from a subscription.

import { Refusal, get, lines, now, repeat } from "./api.js";
import { Chart } from "./chart.js";
import { fill, h, problem, state } from "./dom.js";
import { count, natural } from "./format.js";

/** @import { Named, Panel, Past, Point, Sample, Span } from "./types.js" */
/** @typedef {Span | { last: number }} Range A fixed stretch, or so many milliseconds up to now. */

/** The most points of a series that are kept from the subscription. */
const TAIL = 5000;
/** The most points of all series that a chart asks for. */
const BUDGET = 200_000;
/** History is read again this long after the first live sample, to close the gap between the two. */
const SETTLE = 2500;

/** The series of one chart. */
class Card {
  /** @param {Panel} panel @param {Chart} chart */
  constructor(panel, chart) {
    this.panel = panel;
    this.chart = chart;
    /** @type {Map<string, { named: Named, past: Point[], tail: Point[] }>} */
    this.series = new Map();
    this.isLoading = panel.table !== null;
    this.hasSample = false;
    this.failure = "";
    /** Why it may have nothing, such as that its spy is off. */
    this.excuse = "";
    this.isUnsupported = false;
    this.warning = "";
  }

  /** @param {Named} named */
  entry(named) {
    const id = JSON.stringify([named.host, named.field, Object.entries(named.keys).sort()]);
    const entry = this.series.get(id) ?? {
      named: { host: named.host, field: named.field, keys: named.keys, unit: named.unit },
      past: [],
      tail: [],
    };
    this.series.set(id, entry);
    return entry;
  }

  /** @param {Past} past */
  recall({ from, step_ms: span, series, warnings }) {
    this.series.forEach((entry) => (entry.past = []));
    const start = Date.parse(from) + span / 2;
    for (const one of series) {
      const points = one.mean.map((value, at) => ({
        time: start + at * span,
        span,
        value,
        min: one.min[at],
        max: one.max[at],
      }));
      this.entry(one).past = points.slice(0, one.mean.findLastIndex((value) => value !== null) + 1);
    }
    this.warning = warnings.join("; ");
  }

  /** @param {Sample} sample */
  add(sample) {
    const [{ tail }, time] = [this.entry(sample), Date.parse(sample.time)];
    if (time <= (tail.at(-1)?.time ?? -Infinity)) return;
    tail.push({ time, span: 1000 * (sample.interval ?? 0), value: sample.value });
    if (tail.length > 1.1 * TAIL) tail.splice(0, tail.length - TAIL);
  }

  /** @param {Span} span @param {boolean} isLive @param {boolean} isOfOneHost */
  show(span, isLive, isOfOneHost) {
    const { fields } = this.panel.reading;
    const label = (/** @type {Named} */ { host, field, keys }) => {
      const named = Object.entries(keys).filter(([name]) => name !== this.panel.key?.split("=")[0]);
      const values = named.map(([name, value]) =>
        /^\d+$/.test(value) ? `${name} ${value}` : value.replace(/^(GPU-.{8})-.*/, "$1"),
      );
      return [!isOfOneHost && host, ...values, fields.length > 1 && field].filter(Boolean).join(" ") || field;
    };
    // Keys come and go, as processes do.
    this.series.forEach(
      ({ past, tail }, id) =>
        isLive && past.length === 0 && (tail.at(-1)?.time ?? 0) < span.from - 3_600_000 && this.series.delete(id),
    );
    const all = [...this.series.values()].map(({ named, past, tail }) => {
      const end = past.at(-1)?.time ?? -Infinity;
      return { named, label: label(named), points: [...past, ...tail.filter((point) => point.time > end)] };
    });
    all.sort((a, b) => fields.indexOf(a.named.field) - fields.indexOf(b.named.field) || natural(a.label, b.label));
    const isKept = this.panel.table !== null;
    const none = isLive
      ? this.excuse || "Waiting for a sample…"
      : isKept
        ? "No data in this range."
        : "No store keeps this, so it has no past.";
    this.chart.isLive = isLive;
    this.chart.set(all, all[0]?.named.unit ?? "", span, this.failure || (this.isLoading ? "Loading…" : none));
    const hasLines = this.chart.lines.length > 0;
    this.chart.element.hidden = this.isUnsupported && !hasLines;
    const remark = (hasLines && this.failure) || this.warning;
    fill(this.chart.remark, remark ? h("span", { class: "bad" }, remark) : !isKept && "live only");
  }
}

export class Board {
  /**
   * @param {Panel[]} panels
   * @param {object} options
   * @param {string} options.hosts A host list.
   * @param {number} options.hostCount
   * @param {boolean} options.subscribes Without this, a live range is read from history again and again.
   * @param {(span: Span) => void} options.zoom Is told of a drag.
   * @param {AbortSignal} options.signal
   */
  constructor(panels, options) {
    this.options = options;
    this.cards = panels.map((panel) => new Card(panel, new Chart(panel.title, options.signal, options.zoom)));
    const none = state(
      "The graph has nothing to chart here. Deploy one with spies such as cpu and mem, as graphs/history.toml has.",
    );
    this.note = h("div", { class: "stack" });
    this.element = h(
      "div",
      { class: "stack" },
      this.note,
      h("div", { class: "charts" }, panels.length > 0 ? this.cards.map((card) => card.chart.element) : none),
    );
    /** @type {Range} */
    this.range = { last: 1 };
    this.reading = new AbortController();
    /** @type {AbortController | null} */
    this.following = null;
    this.reread = () => {};
    options.signal.addEventListener("abort", () => [this.reading, this.following].forEach((it) => it?.abort()));
  }

  /** @returns {Span} */
  span() {
    return "last" in this.range ? { from: now() - this.range.last, to: now() } : this.range;
  }

  /** Call it once the element is on the page, since a chart asks for no more points than it has pixels. @param {Range} range */
  show(range) {
    this.range = range;
    this.reading.abort();
    const { signal } = (this.reading = new AbortController());
    this.reread = repeat(
      signal,
      (round) => this.read(round),
      () => null,
    );
    const tick = async () => {
      this.draw();
      return "last" in range ? (range.last <= 120_000 ? 250 : 1000) : Infinity;
    };
    repeat(signal, tick, () => null);
    if (!("last" in range)) this.following?.abort();
    else if (this.options.subscribes && this.cards.length > 0 && (this.following?.signal.aborted ?? true))
      this.follow();
  }

  draw() {
    this.cards.forEach((card) => card.show(this.span(), "last" in this.range, this.options.hostCount === 1));
  }

  /** Reads the charts one after the other, to leave the ranger's other turns to other users. @param {AbortSignal} signal */
  async read(signal) {
    const { hosts: on, hostCount, subscribes } = this.options;
    for (const card of this.cards.filter((card) => card.panel.table !== null)) {
      const [{ table, key, reading }, { from, to }] = [card.panel, this.span()];
      const steps = Math.max(
        20,
        Math.min(card.chart.pixels(), Math.floor(BUDGET / Math.max(hostCount, card.series.size))),
      );
      const times = { from: new Date(from).toISOString(), to: new Date(to).toISOString() };
      try {
        card.recall(
          await get("chart", { table, field: reading.fields, of: reading.of, key, on, steps, ...times }, signal),
        );
        card.failure = "";
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        card.failure = error.message;
      }
      card.isLoading = false;
      card.show(this.span(), "last" in this.range, hostCount === 1);
    }
    return "last" in this.range ? Math.max(subscribes ? 60_000 : 5000, this.range.last / 50) : Infinity;
  }

  follow() {
    const { signal } = (this.following = new AbortController());
    const body = { on: this.options.hosts, readings: this.cards.map((card) => card.panel.reading) };
    const work = async (/** @type {AbortSignal} */ round) => {
      let [timer, missed] = [0, 0];
      this.cards.forEach((card) => (card.hasSample = false));
      for await (const texts of lines("samples", body, round)) {
        fill(this.note);
        for (const text of texts) {
          /** @type {{ reading?: number, samples?: Sample[], records?: number }} */
          const { reading = -1, samples = [], records = 0 } = JSON.parse(text);
          const card = this.cards[reading];
          missed += records;
          if (!card) continue;
          samples.forEach((sample) => card.add(sample));
          if (missed > 0) card.warning = `${count(missed, "record")} missed`;
          if (card.hasSample) continue;
          card.hasSample = true;
          clearTimeout(timer);
          timer = setTimeout(() => this.reread(), SETTLE);
        }
      }
      return 0;
    };
    repeat(signal, work, (error) => fill(this.note, problem(`No live samples: ${error.message}`)));
  }
}
