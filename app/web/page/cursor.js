// A place on a time axis, and a stretch chosen from there, by pointer or by keys.

import { themed } from "./colours.js";

/** @import { Box } from "./axes.js" */
/** @import { Surface } from "./surface.js" */
/** @import { Span } from "./types.js" */

export const KEYS = "Left and Right move the cursor, Shift chooses a stretch, Enter zooms in on it, and + and - zoom.";
/** A shorter drag is a click. */
const LEAST_DRAG = 5;

export class Cursor {
  /** @param {Surface} surface @param {((span: Span) => void) | null} zoom Is told of the stretch to show. */
  constructor(surface, zoom) {
    /** @type {Box} */
    this.box = { left: 0, top: 0, width: 1, height: 1 };
    /** @type {Span} */
    this.span = { from: 0, to: 1 };
    /** How many rows Up and Down step through. */
    this.rows = 1;
    /** @type {{ x: number, y: number } | null} */
    this.at = null;
    /** Where the chosen stretch began, as a time, since a live chart moves under it. @type {number | null} */
    this.anchor = null;
    this.zoom = zoom;
    const { element } = surface;
    const move = (/** @type {{ x: number, y: number } | null} */ to) => {
      const { left, top, width, height } = this.box;
      this.at = to && {
        x: Math.min(left + width, Math.max(left, to.x)),
        y: Math.min(top + height - 0.01, Math.max(top, to.y)),
      };
      if (!to) this.anchor = null;
      surface.redraw();
    };
    element.addEventListener("pointermove", (event) => move(surface.place(event)));
    element.addEventListener("pointerdown", (event) => {
      if (event.button !== 0 || !zoom) return;
      element.setPointerCapture(event.pointerId);
      move(surface.place(event));
      this.anchor = this.time();
    });
    element.addEventListener("pointerup", () => this.finish());
    ["pointerleave", "pointercancel", "blur"].forEach((name) => element.addEventListener(name, () => move(null)));
    element.addEventListener("keydown", (event) => {
      const { left, top, width, height } = this.box;
      const { x, y } = this.at ?? { x: left + width, y: top + height / this.rows / 2 };
      const across = { ArrowLeft: -width / 50, ArrowRight: width / 50, Home: -width, End: width }[event.key];
      const down =
        this.rows > 1 ? { ArrowUp: -height / this.rows, ArrowDown: height / this.rows }[event.key] : undefined;
      const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
      if (
        event.ctrlKey ||
        event.metaKey ||
        event.altKey ||
        !(across || down || factor || ["Enter", "Escape"].includes(event.key))
      )
        return;
      event.preventDefault();
      move(event.key === "Escape" ? null : { x, y });
      const [time, { from, to }] = [this.time(), this.span];
      if (factor) zoom?.({ from: time - (time - from) * factor, to: time + (to - time) * factor });
      if (event.key === "Enter") this.finish();
      if (across) this.anchor = event.shiftKey && zoom ? (this.anchor ?? time) : null;
      if (across || down) move({ x: x + (across ?? 0), y: y + (down ?? 0) });
      surface.speak();
    });
  }

  time() {
    return this.span.from + (((this.at?.x ?? 0) - this.box.left) / this.box.width) * (this.span.to - this.span.from);
  }

  row() {
    return Math.floor((((this.at?.y ?? 0) - this.box.top) / this.box.height) * this.rows);
  }

  /** @param {number} time */
  x(time) {
    return this.box.left + ((time - this.span.from) / (this.span.to - this.span.from)) * this.box.width;
  }

  finish() {
    const [anchor, time] = [this.anchor, this.time()];
    this.anchor = null;
    if (anchor !== null && Math.abs(this.x(anchor) - this.x(time)) >= LEAST_DRAG)
      this.zoom?.({ from: Math.min(anchor, time), to: Math.max(anchor, time) });
  }

  /** @param {CanvasRenderingContext2D} context */
  draw(context) {
    if (!this.at) return;
    context.fillStyle = themed("accent");
    context.fillRect(Math.round(this.at.x), this.box.top, 1, this.box.height);
    context.globalAlpha = 0.25;
    if (this.anchor !== null)
      context.fillRect(this.x(this.anchor), this.box.top, this.at.x - this.x(this.anchor), this.box.height);
    context.globalAlpha = 1;
  }
}
