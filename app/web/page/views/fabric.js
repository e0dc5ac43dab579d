// A network's congestion, from the whole down to one link's history. The server lays every picture out.

import { address, get, repeat, request } from "../api.js";
import { Chart } from "../chart.js";
import { scale, swatch } from "../colours.js";
import { action, card, download, fill, h, problem, state } from "../dom.js";
import { Controls } from "../fabric-controls.js";
import { Panel } from "../fabric-panel.js";
import { count } from "../format.js";
import { Table } from "../table.js";

/** @import { Fabric, FabricPicture, Params, View } from "../types.js" */

const REFRESH = 3000;
/** These stand two abreast if there is room. */
const NARROW = ["Groups", "Projection", "3D slice"];
const NOTHING =
  "The deployed graph has no links stone. graphs/aries.toml and graphs/fat-tree.toml show how to add one.";

/** @param {string[][]} rows */
function distribution([heading = [], ...rows]) {
  const columns = heading.map((title, at) => ({
    title: title || "Value",
    isNumber: at > 0,
    value: (/** @type {string[]} */ row) =>
      at > 0 ? parseFloat(row[at]?.replaceAll(",", "") ?? "") : rows.indexOf(row),
    show: (/** @type {string[]} */ row) => row[at],
  }));
  return card("Distribution", new Table("Links by value", columns, "There is no link.").set(rows));
}

/** @param {FabricPicture} picture */
function legend({ scales }) {
  const gap = h("span", { class: "swatch missing" });
  const ramps = scales.map(([name, low, high]) => h("span", {}, h("b", {}, `${name} `), scale(low, high)));
  return [...ramps, h("span", {}, gap, "no data"), h("span", {}, swatch("sunk"), "filtered out")];
}

/** Moves only what is out of place, since moving an element takes the pointer off it. @param {Element} parent @param {Element[]} children */
function arrange(parent, children) {
  [...parent.children].filter((child) => !children.includes(child)).forEach((child) => child.remove());
  children.forEach(
    (child, at) => parent.children[at] === child || parent.insertBefore(child, parent.children[at] ?? null),
  );
}

/** The panels of one run. */
class Side {
  /** @param {AbortSignal} signal @param {(changes: Params) => void} choose */
  constructor(signal, choose) {
    /** @type {Map<string, Panel>} */
    this.panels = new Map();
    this.make = (/** @type {string} */ name) => new Panel(name, signal, choose);
    this.title = h("div", { class: "row" });
    this.spread = h("div");
    this.counts = "";
    this.element = h("div", { class: "panels" });
  }

  /** Gives the last of its panels. @param {FabricPicture["sides"][0]} side */
  set({ title, simulated, panels, distribution: rows }) {
    fill(this.title, h("h2", {}, title), simulated && h("span", { class: "badge bad" }, "Simulated data"));
    if (this.counts !== String(rows)) fill(this.spread, distribution(rows));
    this.counts = String(rows);
    /** @type {HTMLElement[]} */
    const elements = panels.map((given) => {
      const panel = this.panels.get(given.name) ?? this.make(given.name);
      this.panels.set(given.name, panel);
      panel.element.classList.toggle("half", NARROW.includes(given.name));
      panel.set(given);
      return panel.element;
    });
    // It fills the place beside a narrow panel that is alone.
    const narrow = panels.flatMap(({ name }, at) => (NARROW.includes(name) ? [at + 1] : []));
    const place = narrow.length === 1 ? narrow[0] : undefined;
    this.spread.classList.toggle("half", place !== undefined);
    arrange(this.element, [this.title, ...elements.toSpliced(place ?? elements.length, 0, this.spread)]);
    return elements;
  }
}

/** @param {View} view */
export function showFabric(view) {
  const settings = () => Object.fromEntries(view.params);
  /** Whether there has been a choice since the last request, and one that opens something further down. */
  let [isOutdated, opens] = [false, false];
  const choose = (/** @type {Params} */ changes) => {
    if ("time" in changes || "versus_time" in changes) {
      // A slider's every step must not be an entry in the browser's history.
      history.replaceState(null, "", address(location.pathname, { ...settings(), ...changes }));
    }
    view.remember(changes);
    [isOutdated, opens] = [true, ["sender", "node", "link"].some((name) => changes[name])];
    hurry();
  };
  const [controls, sides] = [new Controls(view, choose), [0, 1].map(() => new Side(view.signal, choose))];
  const [about, notes, key] = [
    h("span", { class: "faint" }),
    h("div", { class: "stack" }),
    h("div", { class: "legend" }),
  ];
  const [body, chart] = [h("div", { class: "sides" }, state("Loading…")), new Chart("History", view.signal, null)];
  const save = action("Save SVG", async () => {
    const turn = [...(sides[0]?.panels.values() ?? [])].find((panel) => panel.turn)?.turn?.join();
    const response = await request(address("fabric", { turn, ...settings(), format: "svg" }), null, view.signal);
    download(await response.blob(), "fabric.svg");
  });
  const reset = h("a", { href: "/fabric" }, "Reset");
  const head = h(
    "div",
    { class: "row spread" },
    h("div", { class: "row" }, h("h1", {}, "Fabric"), about),
    h("div", { class: "row" }, reset, save),
  );
  controls.element.append(key);
  chart.element.hidden = controls.element.hidden = true;
  fill(view.root, head, controls.element, notes, body, chart.element);

  const show = (/** @type {Fabric} */ fabric) => {
    const { picture, summary, times } = fabric;
    controls.element.hidden = save.hidden = !picture;
    chart.element.hidden = !view.params.has("link");
    const bare = picture?.scales.length === 0 && "No link has a value here, so all are drawn as missing.";
    fill(
      notes,
      [bare, ...fabric.notes].map((note) => note && h("p", { class: "warn" }, note)),
    );
    if (!picture || !summary) return fill(body, state(NOTHING));
    controls.set(fabric);
    fill(about, [`${summary.kind}, ${count(summary.links ?? 0, "directed link")}`, ...summary.notes].join("; "));
    fill(key, legend(picture));
    arrange(
      body,
      sides.slice(0, picture.sides.length).map((side) => side.element),
    );
    const [panels] = picture.sides.map((side, at) => sides[at]?.set(side));
    fill(chart.remark, `${picture.field} on ${view.params.get("link")}`);
    const span = times ? { from: times.from - times.step, to: times.to } : { from: 0, to: 1 };
    chart.set(fabric.history, fabric.unit, span, times ? "It has no value in this range." : "This run has no times.");
    const opened = view.params.has("link") ? chart.element : view.params.has("node") ? panels?.at(-1) : panels?.[1];
    // The new panel has its height only after it has been painted.
    if (opens && (times || opened !== chart.element))
      setTimeout(() => opened?.scrollIntoView({ block: "nearest" }), 80);
    opens = false;
  };
  const round = async (/** @type {AbortSignal} */ signal) => {
    isOutdated = false;
    body.ariaBusy = "true";
    /** @type {Fabric} */
    const fabric = await get("fabric", settings(), signal);
    show(fabric);
    body.ariaBusy = String(isOutdated);
    return isOutdated ? 0 : fabric.live || !fabric.picture ? REFRESH : Infinity;
  };
  const hurry = repeat(view.signal, round, (error) => {
    // What is on the screen no longer fits the settings.
    chart.element.hidden = true;
    fill(notes, problem(error));
    fill(body);
  });
}
