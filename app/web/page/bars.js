// A bar for each of some named amounts.

import { h } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** @param {string} name @param {{ label: Child, value: number | null, text: string }[]} rows One with no value has no bar. */
export function bars(name, rows) {
  const values = rows.map((row) => row.value ?? 0);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const cells = rows.flatMap(({ label, value, text }) => {
    const bar = h("i");
    bar.style.marginLeft = `${(100 * (Math.min(0, value ?? 0) - low)) / (high - low || 1)}%`;
    bar.style.width = `${(100 * Math.abs(value ?? 0)) / (high - low || 1)}%`;
    return [h("span", {}, label), h("div", {}, bar), h("span", { class: "number" }, text)];
  });
  return h("div", { class: "bars", role: "region", tabindex: 0, "aria-label": name }, cells);
}
