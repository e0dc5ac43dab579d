// Round values and times to mark on an axis.

import { themed } from "./colours.js";
import { moment, plain, scaleFor } from "./format.js";

/** @import { Span } from "./types.js" */
/** @typedef {{ left: number, top: number, width: number, height: number }} Box */
/** @typedef {{ at: number, text: string }} Tick */

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((times) => times * unit)),
  ...[1, 2, 3, 6, 12].map((times) => times * HOUR),
  ...[1, 2, 7, 14, 30, 90, 365, 3650].map((times) => times * DAY),
];

/**
 * An axis that holds two values, and starts and ends at round ones in the unit that suits them.
 * @param {number} low
 * @param {number} high
 * @param {string} unit
 * @returns {Span & { ticks: Tick[] }}
 */
export function valueAxis(low, high, unit, wanted = 4) {
  if (unit === "%" && low >= 0 && high <= 100) [low, high] = [0, 100];
  if (high <= low) high = low + Math.max(1, Math.abs(low) / 10);
  const { factor, suffix } = scaleFor(Math.max(-low, high), unit);
  const rough = (high - low) / factor / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 2.5, 5].find((times) => times * power >= rough * 0.999) ?? 10);
  const [first, last] = [Math.floor(low / factor / step), Math.ceil(high / factor / step)];
  const text = (/** @type {number} */ value) =>
    step >= 1000 || step < 1e-4 ? plain(value) : String(Number(value.toPrecision(10)));
  const ticks = Array.from({ length: last - first + 1 }, (_, at) => ({
    at: (first + at) * step * factor,
    text: text((first + at) * step) + suffix,
  }));
  return { from: first * step * factor, to: last * step * factor, ticks };
}

/** @param {Span} span @param {number} width In pixels. @returns {Tick[]} */
export function timeTicks({ from, to }, width) {
  const step = STEPS.find((step) => (step / (to - from)) * width >= 78) ?? 3650 * DAY;
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.max(0, Math.floor(to / step) - first + 1) }, (_, index) => {
    const at = (first + index) * step;
    const text = moment(at, true);
    if (step >= 90 * DAY) return { at, text: text.slice(0, 10) };
    return {
      at,
      text:
        at % DAY === 0 ? text.slice(5, 10) : step < SECOND ? text.slice(14) : text.slice(11, step < MINUTE ? 19 : 16),
    };
  });
}

/** Draws the ticks under a box. @param {CanvasRenderingContext2D} context @param {Box} box @param {Span} span @param {Tick[]} ticks */
export function drawTicks(context, { left, top, width, height }, { from, to }, ticks) {
  context.textAlign = "center";
  for (const { at, text } of ticks.filter(({ at }) => at >= from && at <= to)) {
    const x = Math.round(left + ((at - from) / (to - from)) * width);
    const half = context.measureText(text).width / 2;
    context.fillStyle = themed("rule");
    context.fillRect(x, top + height, 1, 5);
    context.fillStyle = themed("faint");
    if (x + half <= left + width + 6) context.fillText(text, x, top + height + 14);
  }
}
