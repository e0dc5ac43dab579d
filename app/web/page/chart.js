// A chart over time: a line for each series, or a coloured strip for each if there are more than colours.

import { drawTicks, timeTicks, valueAxis } from "./axes.js";
import { LINE_COLOURS, rgbOf, scale, swatch, themed } from "./colours.js";
import { Cursor, KEYS } from "./cursor.js";
import { fill, h } from "./dom.js";
import { moment, quantity, shortened } from "./format.js";
import { Surface } from "./surface.js";

/** @import { Line, Point, Span } from "./types.js" */

/** Two points have a gap between them if they are further apart than this many of their spans. */
const SLACK = 1.5;

/** @param {Point | undefined} a @param {Point | undefined} b */
const areJoined = (a, b) =>
  Boolean(a && b && a.value !== null && b.value !== null && b.time - a.time <= SLACK * Math.max(a.span, b.span));

/** The point that stands for a time, if any does. @param {Point[]} points @param {number} time @param {number} reach */
function pointAt(points, time, reach) {
  const after = points.findIndex((point) => point.time >= time);
  const [a, b] = after < 0 ? [points.at(-1)] : [points[after - 1], points[after]];
  const near = !a || (b && b.time - time < time - a.time) ? b : a;
  return near &&
    near.value !== null &&
    (areJoined(a, b) || Math.abs(near.time - time) <= Math.max(reach, near.span / 2))
    ? near
    : null;
}

export class Chart {
  /** @param {string} title @param {AbortSignal} signal @param {((span: Span) => void) | null} zoom */
  constructor(title, signal, zoom) {
    /** @type {Line[]} */
    this.lines = [];
    this.unit = "";
    /** Whether its right edge is now, so that the legend has the latest values. */
    this.isLive = false;
    this.surface = new Surface(`Chart of ${title}. ${KEYS}`, signal, (...where) => this.paint(...where));
    this.cursor = new Cursor(this.surface, zoom);
    this.legend = h("div", { class: "legend" });
    this.remark = h("span", { class: "faint" });
    this.head = h("div", { class: "row spread" }, h("h2", {}, title), this.remark);
    this.element = h(
      "section",
      { class: "card chart", "aria-label": title },
      this.head,
      this.surface.element,
      this.legend,
    );
  }

  /** How many points it has room for. */
  pixels() {
    return Math.max(50, Math.min(4000, Math.floor(this.surface.element.clientWidth || 600) - 90));
  }

  /** @param {Line[]} lines @param {string} unit @param {Span} span @param {string} empty What to say if no point is in the span. */
  set(lines, unit, span, empty) {
    const isShown = (/** @type {Point} */ it) => it.time + it.span >= span.from && it.time - it.span <= span.to;
    this.lines = lines
      .map(({ label, points }) => ({ label, points: points.filter(isShown) }))
      .filter(({ points }) => points.some((it) => it.value !== null));
    this.unit = unit;
    this.cursor.span = span;
    this.surface.say(this.lines.length > 0 ? "" : empty);
    this.surface.redraw();
  }

  /** @param {CanvasRenderingContext2D} context @param {number} width @param {number} height */
  paint(context, width, height) {
    const { cursor, lines } = this;
    if (lines.length === 0) return [fill(this.legend), this.surface.explain()];
    let [low, high] = [0, 0];
    for (const { value, min, max } of lines.flatMap((line) => line.points)) {
      [low, high] = [Math.min(low, min ?? value ?? 0), Math.max(high, max ?? value ?? 0)];
    }
    const [axis, areStrips] = [valueAxis(low, high, this.unit), lines.length > LINE_COLOURS];
    const labels = areStrips ? lines.map((line) => shortened(line.label, 16)) : axis.ticks.map((tick) => tick.text);
    const left = Math.ceil(labels.reduce((widest, text) => Math.max(widest, context.measureText(text).width), 56)) + 10;
    cursor.box = { left, top: 8, width: width - left - 6, height: height - 30 };
    cursor.rows = areStrips ? lines.length : 1;
    drawTicks(context, cursor.box, cursor.span, timeTicks(cursor.span, cursor.box.width));
    context.textAlign = "right";
    if (areStrips) this.paintStrips(context, axis, labels);
    else this.paintLines(context, axis);
    cursor.draw(context);
    const key = (/** @type {Line} */ { label, points }, /** @type {number} */ at) => {
      const last = points.at(-1);
      const isFresh = last && cursor.span.to - last.time <= 2.5 * last.span + 3000;
      return h(
        "span",
        {},
        swatch(`line${at}`),
        shortened(label, 60),
        this.isLive && h("b", {}, quantity(isFresh ? last.value : null, this.unit)),
      );
    };
    fill(this.legend, areStrips ? scale(quantity(axis.from, this.unit), quantity(axis.to, this.unit)) : lines.map(key));
    return this.explain(areStrips);
  }

  /** @param {CanvasRenderingContext2D} context @param {ReturnType<typeof valueAxis>} axis */
  paintLines(context, axis) {
    const { cursor } = this;
    const { left, top, width, height } = cursor.box;
    const y = (/** @type {number | null | undefined} */ value) =>
      top + height * (1 - ((value ?? 0) - axis.from) / (axis.to - axis.from));
    for (const { at, text } of axis.ticks) {
      context.fillStyle = themed("rule");
      context.fillRect(left, Math.round(y(at)), width, 1);
      context.fillStyle = themed("faint");
      context.fillText(text, left - 8, y(at));
    }
    context.save();
    context.beginPath();
    context.rect(left, 0, width + 2, top + height + 3);
    context.clip();
    [context.lineWidth, context.lineJoin] = [1.5, "round"];
    for (const [index, { points }] of [...this.lines.entries()].reverse()) {
      context.strokeStyle = context.fillStyle = themed(`line${index}`);
      const [line, band, dots] = [new Path2D(), new Path2D(), new Path2D()];
      points.forEach((point, at) => {
        if (point.value === null) return;
        const [x, isJoined] = [cursor.x(point.time), areJoined(points[at - 1], point)];
        const wide = Math.max(1, cursor.x(point.time + point.span) - x);
        if (point.min !== point.max) band.rect(x - wide / 2, y(point.max), wide, y(point.min) - y(point.max));
        line[isJoined ? "lineTo" : "moveTo"](x, y(point.value));
        if (!isJoined && !areJoined(point, points[at + 1])) dots.roundRect(x - 2, y(point.value) - 2, 4, 4, 2);
      });
      context.globalAlpha = 0.25;
      context.fill(band);
      context.globalAlpha = 1;
      context.stroke(line);
      context.fill(dots);
    }
    context.restore();
  }

  /** Where several series or points share a pixel, it shows the largest. @param {CanvasRenderingContext2D} context @param {Span} axis @param {string[]} labels */
  paintStrips(context, axis, labels) {
    const { cursor, lines } = this;
    const { left, top, width, height } = cursor.box;
    const [across, down] = [Math.max(1, Math.round(width)), Math.min(lines.length, Math.floor(height))];
    const largest = new Float64Array(across * down).fill(-Infinity);
    lines.forEach(({ points }, index) => {
      const row = Math.floor((index * down) / lines.length) * across;
      points.forEach((point, at) => {
        const [before, after] = [points[at - 1], points[at + 1]];
        const start = before && areJoined(before, point) ? (before.time + point.time) / 2 : point.time - point.span / 2;
        const end = after && areJoined(point, after) ? (point.time + after.time) / 2 : point.time + point.span / 2;
        const [first, last] = [Math.round(cursor.x(start) - left), Math.round(cursor.x(end) - left)];
        for (let x = Math.max(0, first); x < Math.min(across, Math.max(last, first + 1)); x++) {
          largest[row + x] = Math.max(largest[row + x] ?? -Infinity, point.value ?? -Infinity);
        }
      });
    });
    const [image, sheet] = [new ImageData(across, down), new OffscreenCanvas(across, down)];
    largest.forEach(
      (value, at) =>
        value > -Infinity && image.data.set([...rgbOf((value - axis.from) / (axis.to - axis.from)), 255], 4 * at),
    );
    sheet.getContext("2d")?.putImageData(image, 0, 0);
    context.fillStyle = themed("sunk");
    context.fillRect(left, top, width, height);
    context.imageSmoothingEnabled = false;
    context.drawImage(sheet, left, top, width, height);
    context.fillStyle = themed("faint");
    const every = Math.ceil((14 * lines.length) / height);
    labels.forEach(
      (text, at) => at % every === 0 && context.fillText(text, left - 8, top + ((at + 0.5) * height) / lines.length),
    );
  }

  /** @param {boolean} areStrips */
  explain(areStrips) {
    const { cursor, unit } = this;
    if (!cursor.at) return this.surface.explain();
    const { from, to } = cursor.span;
    const lines = areStrips ? this.lines.slice(cursor.row(), cursor.row() + 1) : this.lines;
    const points = lines.map((line) => pointAt(line.points, cursor.time(), (4 * (to - from)) / cursor.box.width));
    const texts = lines.map(({ label }, at) => {
      const point = points[at];
      const range =
        point && point.min !== point.max ? ` (${quantity(point.min, unit)} to ${quantity(point.max, unit)})` : "";
      return [
        !areStrips && swatch(`line${at}`),
        `${shortened(label, 80)}: ${point ? quantity(point.value, unit) : "no data"}${range}`,
      ];
    });
    const time = points.find(Boolean)?.time ?? cursor.time();
    return this.surface.explain([`${moment(time, to - from < 300_000)} UTC`, ...texts], cursor.at.x, cursor.at.y);
  }
}
