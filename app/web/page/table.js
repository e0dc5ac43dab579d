// A table that sorts by a click on a heading, and stays sorted and scrolled as its rows change.

import { fill, h, state } from "./dom.js";
import { count, natural } from "./format.js";

/** @import { Child } from "./dom.js" */

/**
 * @template R
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: R) => string | number | bigint | null | undefined} value What it sorts by, and by default shows.
 * @property {(row: R) => Child | Child[]} [show]
 * @property {boolean} [isNumber]
 */

/** So many rows are shown at first, and so many more at each click. */
const PAGE = 200;

/** @template R */
export class Table {
  /** @param {string} name @param {Column<R>[]} columns @param {string} empty What to say with no rows. */
  constructor(name, columns, empty) {
    this.columns = columns;
    this.empty = empty;
    /** @type {R[]} */
    this.rows = [];
    /** @type {{ title: string, sign: number } | null} */
    this.order = null;
    this.shown = PAGE;
    this.element = h("div", { class: "scroll", role: "region", tabindex: 0, "aria-label": name }, state("Loading…"));
  }

  /** @param {R[]} rows */
  set(rows) {
    this.rows = rows;
    const by = this.columns.find((column) => column.title === this.order?.title);
    const sorted = by ? [...rows].sort((a, b) => compare(by.value(a), by.value(b), this.order?.sign ?? 1)) : rows;
    const cell = (/** @type {Column<R>} */ column, /** @type {R} */ row) =>
      h(
        "td",
        { class: column.isNumber && "number" },
        column.show ? column.show(row) : String(column.value(row) ?? "–"),
      );
    const body = sorted.slice(0, this.shown).map((row) =>
      h(
        "tr",
        {},
        this.columns.map((column) => cell(column, row)),
      ),
    );
    const table = h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          this.columns.map((it) => this.heading(it)),
        ),
      ),
      h("tbody", {}, body),
    );
    const onclick = () => {
      this.shown += 5 * PAGE;
      this.set(this.rows);
    };
    const rest = rows.length > this.shown && h("button", { onclick }, `Show more of the ${count(rows.length, "row")}`);
    fill(this.element, rows.length > 0 ? table : state(this.empty), rest);
    return this.element;
  }

  /** @param {Column<R>} column */
  heading({ title, isNumber }) {
    const sign = this.order?.title === title ? this.order.sign : 0;
    const onclick = () => {
      this.order = { title, sign: sign ? -sign : isNumber ? -1 : 1 };
      this.set(this.rows);
    };
    const attributes = {
      scope: "col",
      class: isNumber && "number",
      "aria-sort": sign !== 0 && (sign > 0 ? "ascending" : "descending"),
    };
    return h("th", attributes, h("button", { class: "plain", onclick }, title));
  }
}

/** What is missing comes last either way. @param {unknown} a @param {unknown} b @param {number} sign */
function compare(a, b, sign) {
  if (a === null || a === undefined || b === null || b === undefined)
    return Number((a ?? null) === null) - Number((b ?? null) === null);
  if (typeof a === "string" || typeof b === "string") return sign * natural(String(a), String(b));
  return sign * (Number(a > b) - Number(a < b));
}
