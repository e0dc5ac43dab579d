// A canvas that keeps to its element's size and the theme, with a tooltip that a screen reader speaks too.

import { fill, h, state } from "./dom.js";

/** @import { Child } from "./dom.js" */

export class Surface {
  /**
   * @param {string} name What it shows, and its keys.
   * @param {AbortSignal} signal
   * @param {(context: CanvasRenderingContext2D, width: number, height: number) => void} paint
   */
  constructor(name, signal, paint) {
    this.paint = paint;
    this.canvas = h("canvas");
    this.note = state("Loading…");
    this.tip = h("div", { class: "tip", hidden: true });
    this.spoken = h("div", { class: "unseen", "aria-live": "polite" });
    this.element = h(
      "div",
      { class: "surface", role: "application", tabindex: 0, "aria-label": name },
      this.canvas,
      this.note,
      this.tip,
      this.spoken,
    );
    this.isDue = false;
    const observer = new ResizeObserver(() => this.redraw());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
    addEventListener("theme", () => this.redraw(), { signal });
  }

  /** Paints at the next frame, once however often it is asked. */
  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    requestAnimationFrame(() => {
      this.isDue = false;
      const [width, height, context] = [
        this.element.clientWidth,
        this.element.clientHeight,
        this.canvas.getContext("2d"),
      ];
      if (!context || width === 0) return;
      this.canvas.width = Math.round(width * devicePixelRatio);
      this.canvas.height = Math.round(height * devicePixelRatio);
      context.scale(devicePixelRatio, devicePixelRatio);
      context.font = `11px ${getComputedStyle(this.element).fontFamily}`;
      context.textBaseline = "middle";
      this.paint(context, width, height);
    });
  }

  /** Puts words over it, or with none takes them away. @param {string} text */
  say(text) {
    this.note.textContent = text;
    this.note.hidden = text === "";
  }

  /** Where a pointer is on it. @param {MouseEvent} event */
  place(event) {
    const box = this.element.getBoundingClientRect();
    return { x: event.clientX - box.left, y: event.clientY - box.top };
  }

  /** Shows lines beside a place, or with none hides the tooltip. @param {(Child | Child[])[]} lines */
  explain(lines = [], x = 0, y = 0) {
    fill(
      this.tip,
      lines.filter(Boolean).map((line) => h("p", {}, line)),
    );
    this.tip.hidden = lines.length === 0;
    const box = this.element.getBoundingClientRect();
    const [left, top] = [box.left + x, box.top + y];
    const fits = left + 14 + this.tip.offsetWidth < document.documentElement.clientWidth;
    this.tip.style.left = `${Math.max(0, fits ? left + 14 : left - 14 - this.tip.offsetWidth)}px`;
    this.tip.style.top = `${Math.max(0, Math.min(top + 14, innerHeight - this.tip.offsetHeight - 4))}px`;
  }

  /** Has the tooltip read out after the next paint. That is for a key, and not for every change of the data. */
  speak() {
    requestAnimationFrame(() => (this.spoken.textContent = this.tip.innerText));
  }
}
