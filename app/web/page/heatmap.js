// A cell for each host. Its colour is a value, and its marks differ in shape, so that none rests on colour alone.

import { colourOf, themed } from "./colours.js";
import { h } from "./dom.js";
import { moment, quantity, shortened } from "./format.js";
import { Surface } from "./surface.js";

/** @import { Host, Span } from "./types.js" */
/** @typedef {{ value: number | null, age: number | null }} Known */
/** @typedef {"away" | "empty" | "alert" | "zoom"} Mark */

const [SMALLEST, LARGEST, NAMED] = [6, 104, 62];

/** @param {Host} host */
export const isAway = (host) => host.state !== "up" && host.state !== "other";

/** Draws marks of one kind on square cells. @param {CanvasRenderingContext2D} context @param {Mark} mark @param {[number, number][]} corners @param {number} size */
function drawMarks(context, mark, corners, size) {
  const [path, part] = [new Path2D(), Math.min(size * 0.72, 22)];
  for (const [x, y] of corners) {
    if (mark === "empty") {
      path.rect(x + 0.5, y + 0.5, size - 1, size - 1);
    } else if (mark === "away") {
      const [left, top] = size >= NAMED - 4 ? [x + size / 2 - 6, y + size / 2 + 4] : [x + size * 0.2, y + size * 0.2];
      const arm = size >= NAMED - 4 ? 12 : size * 0.6;
      path.moveTo(left, top);
      path.lineTo(left + arm, top + arm);
      path.moveTo(left + arm, top);
      path.lineTo(left, top + arm);
    } else if (mark === "alert") {
      path.moveTo(x + size - part, y);
      path.lineTo(x + size, y);
      path.lineTo(x + size, y + part);
      path.closePath();
    } else {
      const radius = Math.max(2, part * 0.27);
      path.moveTo(x + 2.4 * radius, y + size - 1.4 * radius);
      path.arc(x + 1.4 * radius, y + size - 1.4 * radius, radius, 0, 2 * Math.PI);
    }
  }
  context.lineWidth = mark === "empty" || size < 14 ? 1 : 1.6;
  context.strokeStyle = { empty: themed("rule"), away: themed("ink"), alert: "#fff", zoom: "#000" }[mark];
  context.fillStyle = mark === "alert" ? "#e8471c" : "#fff";
  if (mark === "alert" || mark === "zoom") context.fill(path);
  context.stroke(path);
}

/** A mark with its meaning, for the legend. @param {Mark} mark @param {string} text */
export function sample(mark, text) {
  const canvas = h("canvas", { width: 28, height: 28 });
  const context = canvas.getContext("2d");
  if (context) {
    context.scale(2, 2);
    context.fillStyle = mark === "alert" || mark === "zoom" ? colourOf(0.4) : themed("sunk");
    context.fillRect(0, 0, 14, 14);
    drawMarks(context, mark, [[0, 0]], 14);
  }
  return h("span", {}, canvas, text);
}

/** What there is to say of a host besides its value. @param {Host} host */
export function remarks(host) {
  const since = host.since ? ` since ${moment(host.since)} UTC` : "";
  return [
    host.state === "absent" ? "listed in the graph, and never joined" : isAway(host) && host.state + since,
    ...host.alerts.map(
      (it) => `alert ${it.alert}${it.groups > 1 ? ` (${it.groups} times)` : ""} since ${moment(it.since)} UTC`,
    ),
    ...host.zooms.map((it) => `zoom ${it.zoom}: ${it.cause}`),
    ...host.jobs.map((job) => `job ${job}`),
    host.trouble,
    host.silenced && "silenced",
    host.simulated && "simulated",
  ].filter((text) => typeof text === "string");
}

export class HeatMap {
  /** @param {AbortSignal} signal @param {(host: string) => void} open */
  constructor(signal, open) {
    /** @type {Host[]} */
    this.hosts = [];
    /** @type {(host: string) => Known | undefined} */
    this.known = () => undefined;
    /** @type {Span} */
    this.axis = { from: 0, to: 1 };
    this.unit = "";
    this.columns = 1;
    this.pitch = LARGEST;
    this.chosen = -1;
    this.surface = new Surface(
      "Heat map of the hosts. The arrow keys choose one, and Enter opens it.",
      signal,
      (...where) => this.paint(...where),
    );
    const { element } = this.surface;
    element.classList.add("heat");
    element.style.height = `${LARGEST}px`;
    const choose = (/** @type {number} */ at) => {
      this.chosen = at < this.hosts.length ? at : -1;
      this.surface.redraw();
    };
    const point = (/** @type {MouseEvent} */ event) => {
      const { x, y } = this.surface.place(event);
      const column = Math.floor(x / this.pitch);
      choose(column < this.columns ? Math.floor(y / this.pitch) * this.columns + column : -1);
    };
    const enter = () => this.hosts.slice(this.chosen, this.chosen + 1).forEach((it) => open(it.host));
    element.addEventListener("pointermove", point);
    element.addEventListener("click", (event) => [point(event), enter()]);
    ["pointerleave", "blur"].forEach((name) => element.addEventListener(name, () => choose(-1)));
    element.addEventListener("keydown", (event) => {
      if (event.key === "Enter") return enter();
      const step = {
        ArrowLeft: -1,
        ArrowRight: 1,
        ArrowUp: -this.columns,
        ArrowDown: this.columns,
        Home: -Infinity,
        End: Infinity,
      }[event.key];
      if (step === undefined || event.altKey) return;
      event.preventDefault();
      choose(Math.max(0, Math.min(this.hosts.length - 1, this.chosen < 0 && step < Infinity ? 0 : this.chosen + step)));
      this.surface.speak();
    });
  }

  /** Takes the largest cells with which all hosts fit the window, and gives the height. @param {number} width */
  arrange(width) {
    const room = Math.max(320, innerHeight - 350);
    const height = () => Math.ceil(this.hosts.length / this.columns) * this.pitch;
    for (this.pitch = LARGEST; ; this.pitch--) {
      const most = Math.max(1, Math.floor(width / this.pitch));
      // Rows of a multiple of eight keep chassis and racks in line.
      this.columns = most >= 16 ? most - (most % 8) : most;
      if (height() <= room || this.pitch === SMALLEST) return Math.max(height(), this.hosts.length > 0 ? 0 : LARGEST);
    }
  }

  /** @param {CanvasRenderingContext2D} context @param {number} width @param {number} height */
  paint(context, width, height) {
    const wanted = this.arrange(width);
    if (wanted !== height) this.surface.element.style.height = `${wanted}px`;
    const { pitch, columns, axis, unit } = this;
    const size = pitch - (pitch >= NAMED ? 4 : pitch >= 16 ? 2 : 1);
    const corner = (/** @type {number} */ at) =>
      /** @type {[number, number]} */ ([(at % columns) * pitch, Math.floor(at / columns) * pitch]);
    /** @type {Record<Mark, [number, number][]>} */
    const marks = { empty: [], away: [], alert: [], zoom: [] };
    const [sunk, ink, family] = [themed("sunk"), themed("ink"), getComputedStyle(this.surface.element).fontFamily];
    context.textAlign = "center";
    this.hosts.forEach((host, at) => {
      const [[x, y], value] = [corner(at), this.known(host.host)?.value ?? null];
      const share = ((value ?? 0) - axis.from) / (axis.to - axis.from);
      context.fillStyle = value === null ? sunk : colourOf(share);
      context.fillRect(x, y, size, size);
      if (value === null) marks.empty.push([x, y]);
      if (value === null && isAway(host)) marks.away.push([x, y]);
      if (host.alerts.length > 0) marks.alert.push([x, y]);
      if (host.zooms.length > 0) marks.zoom.push([x, y]);
      if (pitch < NAMED) return;
      context.fillStyle = value === null ? ink : share > 0.52 ? "#000" : "#fff";
      context.font = `11px ${family}`;
      context.fillText(shortened(host.host, Math.floor(size / 6.4)), x + size / 2, y + size / 2 - 9, size - 6);
      context.font = `600 ${pitch > 80 ? 15 : 12}px ${family}`;
      if (value !== null || !isAway(host))
        context.fillText(quantity(value, unit), x + size / 2, y + size / 2 + 9, size - 6);
    });
    Object.entries(marks).forEach(([mark, corners]) => drawMarks(context, /** @type {Mark} */ (mark), corners, size));
    const host = this.hosts[this.chosen];
    if (!host) return this.surface.explain();
    const [[x, y], { value = null, age = null }] = [corner(this.chosen), this.known(host.host) ?? {}];
    [context.strokeStyle, context.lineWidth] = [ink, 2];
    context.strokeRect(x, y, size, size);
    const amount =
      value === null ? "no recent value" : `${quantity(value, unit)}, ${quantity(Math.max(0, age ?? 0), "s")} ago`;
    return this.surface.explain([host.host, amount, ...remarks(host).slice(0, 12)], x + size - 6, y + size - 6);
  }
}
