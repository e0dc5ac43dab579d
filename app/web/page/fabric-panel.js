// Paints the marks of a picture of a network, which the server has laid out, and lets them be turned and chosen.

import { colourOf, themed } from "./colours.js";
import { fill, h } from "./dom.js";
import { Surface } from "./surface.js";

/** @import { FabricPanel, Mark, Params, Place } from "./types.js" */
/** @typedef {{ mark: Mark, x: number, y: number, farX: number, farY: number, depth: number }} Placed */

const KEYS = "Arrows move between marks, Enter chooses one, and + and - zoom. Shift and an arrow turn or move it.";
const [MARGIN, TALLEST, MOST_ENLARGED, REACH] = [14, 760, 1.25, 5];
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** As in the SVG that the server makes. @param {[number, number] | null} turn @returns {(place: Place) => Place} */
function turning(turn) {
  const [yaw = 0, pitch = 0] = (turn ?? []).map((degrees) => (degrees * Math.PI) / 180);
  const [sinYaw, cosYaw, sinPitch, cosPitch] = [Math.sin(yaw), Math.cos(yaw), Math.sin(pitch), Math.cos(pitch)];
  return ([x, y, z]) => {
    const depth = z * cosYaw - x * sinYaw;
    return [x * cosYaw + z * sinYaw, y * cosPitch - depth * sinPitch, depth * cosPitch + y * sinPitch];
  };
}

/** @param {Mark} mark */
const isTarget = (mark) => mark.text !== undefined && mark.shape !== "text" && mark.shape !== "caption";

/** How far a point is from a mark. A box counts as further than a line on it. @param {Placed} placed @param {number} px @param {number} py */
function distance({ mark, x, y, farX, farY }, px, py) {
  if (mark.shape === "box") return px >= x && px <= farX && py >= y && py <= farY ? REACH - 0.5 : Infinity;
  const [dx, dy] = [farX - x, farY - y];
  const share = Math.max(0, Math.min(1, ((px - x) * dx + (py - y) * dy) / (dx * dx + dy * dy) || 0));
  return Math.hypot(px - x - share * dx, py - y - share * dy) - (mark.shape === "dot" ? 2 : 0);
}

/** Stripes, for a box with no value. @param {CanvasRenderingContext2D} context */
function hatching(context) {
  const pen = h("canvas", { width: 6, height: 6 }).getContext("2d");
  if (!pen) return themed("rule");
  pen.strokeStyle = themed("faint");
  pen.globalAlpha = 0.55;
  pen.stroke(new Path2D("M0 6L6 0"));
  return context.createPattern(pen.canvas, "repeat") ?? themed("rule");
}

export class Panel {
  /** @param {string} name @param {AbortSignal} signal @param {(changes: Params) => void} choose */
  constructor(name, signal, choose) {
    /** @type {FabricPanel} */
    this.panel = { name, title: "", note: "", turn: null, marks: [] };
    /** @type {Placed[]} In pixels, the furthest first. */
    this.placed = [];
    /** @type {[number, number] | null} Once the user has turned it. */
    this.turn = null;
    this.lens = { zoom: 1, x: 0, y: 0 };
    /** The position of the mark that is pointed at. */
    this.pointed = -1;
    this.choose = choose;
    this.surface = new Surface(`${name}. ${KEYS}`, signal, (...where) => this.paint(...where));
    this.surface.say("");
    this.cursor = h("i", { class: "pointed", hidden: true });
    this.surface.element.append(this.cursor);
    this.heading = h("h2");
    this.note = h("p", { class: "faint" });
    const zoom = (/** @type {string} */ text, /** @type {string} */ label, /** @type {number} */ factor) =>
      h("button", { class: "plain faint", "aria-label": `${label}: ${name}`, onclick: () => this.zoom(factor) }, text);
    const zooms = h("span", { class: "row" }, zoom("−", "Zoom out", 1 / 1.5), zoom("+", "Zoom in", 1.5));
    const head = h("div", { class: "row spread" }, this.heading, zooms);
    this.element = h("section", { class: "card", "aria-label": name }, head, this.surface.element, this.note);
    this.listen(this.surface.element);
  }

  /** @param {FabricPanel} panel */
  set(panel) {
    if (panel.title !== this.panel.title) [this.lens, this.pointed] = [{ zoom: 1, x: 0, y: 0 }, -1];
    this.panel = panel;
    fill(this.heading, panel.title);
    fill(this.note, panel.note, panel.turn && " Drag to turn it, and with Shift to move it.");
    this.surface.redraw();
  }

  /** @param {number} factor */
  zoom(factor) {
    const zoom = Math.max(1, Math.min(40, this.lens.zoom * factor));
    const growth = zoom === 1 ? 0 : zoom / this.lens.zoom;
    this.lens = { zoom, x: this.lens.x * growth, y: this.lens.y * growth };
    this.surface.redraw();
  }

  /** @param {number} dx @param {number} dy @param {boolean} onlyMoves */
  drag(dx, dy, onlyMoves) {
    const turn = this.turn ?? this.panel.turn;
    if (turn && !onlyMoves) this.turn = [turn[0] - dx / 3, turn[1] + dy / 3];
    else if (this.lens.zoom > 1) this.lens = { ...this.lens, x: this.lens.x + dx, y: this.lens.y + dy };
    this.surface.redraw();
  }

  /** @param {HTMLElement} element */
  listen(element) {
    let dragged = 0;
    const follow = (/** @type {boolean} */ withShift) => {
      const mark = this.panel.marks[this.pointed];
      const changes = (withShift && mark?.also) || mark?.go;
      if (changes) this.choose(Object.fromEntries(changes));
    };
    const aim = (/** @type {MouseEvent} */ event) => {
      const { x, y } = this.surface.place(event);
      let [nearest, least] = [/** @type {Placed | undefined} */ (undefined), REACH];
      for (const placed of this.placed) {
        const far = isTarget(placed.mark) ? distance(placed, x, y) : Infinity;
        if (far <= least) [nearest, least] = [placed, far];
      }
      this.point(nearest, false, x, y);
    };
    element.addEventListener("pointerdown", (event) => {
      dragged = 0;
      element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("pointermove", (event) => {
      dragged += event.buttons ? Math.hypot(event.movementX, event.movementY) : 0;
      if (!event.buttons || dragged < 4) return aim(event);
      this.point(undefined, false);
      this.drag(event.movementX, event.movementY, event.shiftKey);
    });
    element.addEventListener("click", (event) => dragged < 4 && [aim(event), follow(event.shiftKey)]);
    for (const name of ["pointerleave", "blur"]) element.addEventListener(name, () => this.point(undefined, false));
    element.addEventListener("keydown", (event) => {
      const arrow = ARROWS[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      else if (arrow && event.shiftKey) this.drag(30 * arrow[0], 30 * arrow[1], false);
      else if (arrow) this.step(...arrow);
      else if (event.key === "Enter") follow(event.shiftKey);
      else if ("+=-".includes(event.key)) this.zoom(event.key === "-" ? 1 / 1.5 : 1.5);
      else return;
      event.preventDefault();
    });
  }

  /** Points at the nearest mark in a direction. @param {number} dx @param {number} dy */
  step(dx, dy) {
    const targets = this.placed.filter(({ mark }) => isTarget(mark));
    const from = targets.find(({ mark }) => mark === this.panel.marks[this.pointed]);
    let [next, least] = [from ?? targets[0], Infinity];
    for (const to of from ? targets : []) {
      const [x, y] = from ? [to.x + to.farX - from.x - from.farX, to.y + to.farY - from.y - from.farY] : [0, 0];
      const [ahead, aside] = [x * dx + y * dy, Math.abs(x * dy - y * dx)];
      if (ahead > 0.5 && ahead + 3 * aside < least) [next, least] = [to, ahead + 3 * aside];
    }
    this.point(next, true);
    this.surface.speak();
  }

  /** @param {Placed | undefined} placed @param {boolean} byKey @param {number} [x] @param {number} [y] */
  point(placed, byKey, x, y) {
    this.pointed = placed ? this.panel.marks.indexOf(placed.mark) : -1;
    const middle = placed ? [(placed.x + placed.farX) / 2, (placed.y + placed.farY) / 2] : [0, 0];
    this.tipPlace = { byKey, x, y };
    this.cursor.hidden = !placed || !byKey;
    this.cursor.style.translate = `${middle[0]}px ${middle[1]}px`;
    this.surface.element.style.cursor = placed?.mark.go ? "pointer" : "";
    this.surface.explain(placed?.mark.text?.split("\n"), x ?? middle[0], y ?? middle[1]);
  }

  /** Places the marks, and gives the pixels of one unit. @param {number} width @param {number} height */
  layOut(width, height) {
    const turned = turning(this.panel.turn && (this.turn ?? this.panel.turn));
    let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
    this.placed = this.panel.marks.map((mark) => {
      const [[x, y, near], [farX, farY, far]] = [turned(mark.at), turned(mark.to)];
      [left, right] = [Math.min(left, x, farX), Math.max(right, x, farX)];
      [top, bottom] = [Math.min(top, y, farY), Math.max(bottom, y, farY)];
      return { mark, x, y, farX, farY, depth: near + far - (mark.shape === "dot" ? 1 : 0) };
    });
    if (this.panel.turn) this.placed.sort((a, b) => b.depth - a.depth);
    const fitting = Math.min((this.panel.turn ? 2 : 1) * MOST_ENLARGED, (width - 2 * MARGIN) / (right - left));
    // One that turns keeps its height, so that the page does not jump under the pointer.
    const wanted = this.panel.turn ? Math.min(600, 0.8 * width) : fitting * (bottom - top) + 2 * MARGIN;
    const isList = this.panel.marks.some((mark) => mark.shape === "caption");
    this.surface.element.style.height = `${Math.ceil(Math.min(isList ? Infinity : TALLEST, wanted || 60))}px`;
    const scale = Math.min(fitting, (height - 2 * MARGIN) / (bottom - top)) * this.lens.zoom;
    const dx =
      (isList && this.lens.zoom === 1 ? MARGIN - scale * left : (width - scale * (left + right)) / 2) + this.lens.x;
    const dy = (height - scale * (top + bottom)) / 2 + this.lens.y;
    for (const it of this.placed) {
      [it.x, it.y, it.farX, it.farY] = [
        it.x * scale + dx,
        it.y * scale + dy,
        it.farX * scale + dx,
        it.farY * scale + dy,
      ];
    }
    return Math.max(scale, 0.01);
  }

  /** @param {CanvasRenderingContext2D} context @param {number} width @param {number} height */
  paint(context, width, height) {
    const [scale, stripes, family] = [this.layOut(width, height), hatching(context), context.font.replace(/^\S+/, "")];
    /** @type {Record<string, string>} */
    const inks = { missing: themed("faint"), faded: themed("sunk"), clear: "transparent" };
    for (const name of ["ink", "faint", "rule", "accent"]) inks[name] = themed(name);
    let [ink, dashes] = ["", false];
    for (const { mark, x, y, farX, farY } of this.placed) {
      const { shape, paint } = mark;
      const [size, isMissing] = [mark.size * scale, paint === "missing"];
      const colour = typeof paint === "number" ? colourOf(paint / 255) : (inks[paint] ?? "");
      if (colour !== ink) context.fillStyle = context.strokeStyle = ink = colour;
      if (isMissing !== dashes) context.setLineDash(isMissing ? [2, 3] : []);
      dashes = isMissing;
      context.lineWidth = isMissing || shape === "ring" ? 0.8 : Math.max(0.7, size);
      context.beginPath();
      if (shape === "text" || shape === "caption") {
        context.font = `${size}px${family}`;
        context.textAlign = shape === "text" ? "center" : "left";
        context.fillText(mark.text ?? "", shape === "text" ? (x + farX) / 2 : x, y);
      } else if (shape === "line") {
        context.moveTo(x, y);
        context.lineTo(farX, farY);
        context.stroke();
      } else if (shape === "box" && size > 0) {
        context.strokeRect(x, y, farX - x, farY - y);
      } else if (shape === "box") {
        if (isMissing) [context.fillStyle, ink] = [stripes, ""];
        context.fillRect(x, y, farX - x, farY - y);
      } else if (shape === "dot" && !isMissing && size < 1.5) {
        // So small a square looks the same, and thousands are much quicker.
        context.fillRect(x - size, y - size, 2 * size, 2 * size);
      } else {
        context.arc(x, y, size, 0, 2 * Math.PI);
        if (shape === "dot" && !isMissing) context.fill();
        else context.stroke();
      }
    }
    const { byKey = false, x, y } = this.tipPlace ?? {};
    if (this.pointed >= 0)
      this.point(
        this.placed.find(({ mark }) => mark === this.panel.marks[this.pointed] && isTarget(mark)),
        byKey,
        x,
        y,
      );
  }
}
