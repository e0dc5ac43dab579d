// The controls that choose the range of a board, which the address keeps as `last`, or as `from` and `to`.

import { now } from "./api.js";
import { fill, form, h, toast } from "./dom.js";
import { moment } from "./format.js";

/** @import { Range } from "./board.js" */
/** @import { Span, View } from "./types.js" */

/** @type {Record<string, number>} */
const UNITS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PRESETS = ["1m", "5m", "1h", "6h", "1d", "7d"];
const SHORTEST = 100;

/** Milliseconds, or NaN. @param {string} text Such as `5m`. */
const length = (text) => Number(text.slice(0, -1)) * (UNITS[text.slice(-1)] ?? NaN);

/** A time with no zone is in UTC. @param {string | null} text */
function instant(text) {
  const [, date, time = "00:00", zone = "Z"] =
    /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d+)?)?))? ?(Z|[+-]\d\d:\d\d)?$/.exec(text?.trim() ?? "") ?? [];
  return Date.parse(`${date}T${time}${zone}`);
}

export class RangePicker {
  /** @param {View} view @param {(range: Range) => void} show */
  constructor(view, show) {
    this.view = view;
    this.show = show;
    this.presets = h("div", { class: "joined", role: "group", "aria-label": "Live, for the last" });
    this.from = h("input", { size: 19, "aria-label": "From, in UTC", placeholder: "From" });
    this.to = h("input", { size: 19, "aria-label": "To, in UTC", placeholder: "To" });
    const submit = () => {
      const [from, to] = [instant(this.from.value), this.to.value.trim() ? instant(this.to.value) : now()];
      if (from < to) this.zoom({ from, to });
      else toast("Write two times like 2026-01-31 12:00, in UTC, with the earlier one first.", true);
    };
    const fixed = form(submit, this.from, this.to, h("button", {}, "Show"));
    this.element = h(
      "div",
      { class: "row" },
      this.presets,
      fixed,
      h("span", { class: "faint" }, "UTC. Drag on a chart to zoom."),
    );
  }

  /** Shows the range that the address has. */
  apply() {
    const { params } = this.view;
    const [from, to] = [instant(params.get("from")), instant(params.get("to"))];
    const last = length(params.get("last") ?? "") > 0 ? (params.get("last") ?? "") : "5m";
    const isFixed = from < to;
    const button = (/** @type {string} */ text) =>
      h("button", { "aria-pressed": String(!isFixed && text === last), onclick: () => this.live(text) }, text);
    fill(this.presets, PRESETS.map(button));
    [this.from.value, this.to.value] = isFixed
      ? [moment(from, to - from < 60_000), moment(to, to - from < 60_000)]
      : ["", ""];
    this.show(isFixed ? { from, to } : { last: length(last) });
  }

  /** @param {string} last */
  live(last) {
    this.view.remember({ last, from: null, to: null });
    this.apply();
  }

  /** @param {Span} span */
  zoom({ from, to }) {
    const text = (/** @type {number} */ time) => new Date(Math.max(0, time)).toISOString();
    this.view.remember({ last: null, from: text(from), to: text(Math.max(to, from + SHORTEST)) });
    this.apply();
  }
}
