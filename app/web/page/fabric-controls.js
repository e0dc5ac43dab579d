// The menus, filters and time sliders of the fabric view. They outlast each answer, so that one in use is not disturbed.

import { fill, h, labelled, select } from "./dom.js";
import { moment } from "./format.js";

/** @import { Fabric, Params, View } from "./types.js" */

/** @type {[string, string][]} */
const PASTS = [
  ["", "15 minutes"],
  ["1h", "Hour"],
  ["6h", "6 hours"],
  ["1d", "Day"],
  ["7d", "Week"],
];
/** What a choice in another run may not have. */
const OWN = [
  "field",
  "node_field",
  "region",
  "communicator",
  "sender",
  "receiver",
  "node",
  "link",
  "axes",
  "plane",
  "off",
];

export class Controls {
  /** @param {View} view @param {(changes: Params) => void} choose */
  constructor(view, choose) {
    this.view = view;
    this.choose = choose;
    this.menus = h("div", { class: "row" });
    this.shown = "";
    this.sliders = [this.slider("time", "Time"), this.slider("versus_time", "Time of the second")];
    this.latest = h("button", { onclick: () => choose({ time: null }) });
    const past = !view.session.files && this.menu("past", "Over the last", PASTS, view.params.get("past"));
    const times = h(
      "div",
      { class: "row" },
      past,
      this.sliders.map((it) => it.label),
      this.latest,
    );
    this.filters = [
      this.entry("low", "From value", 7),
      this.entry("high", "To value", 7),
      this.entry("on", "Hosts", 14),
    ];
    this.element = h("section", { class: "card", "aria-label": "Settings" }, this.menus, times);
  }

  /** @param {string} name @param {string} label @param {[string, string][]} options @param {string | null} chosen */
  menu(name, label, options, chosen) {
    const control = select(label, options, chosen);
    const forgotten = Object.fromEntries(
      (name === "run" ? OWN : name === "versus" ? ["versus_time"] : []).map((it) => [it, null]),
    );
    control.addEventListener("change", () => this.choose({ ...forgotten, [name]: control.value }));
    return labelled(label, control);
  }

  /** @param {string} name @param {string} label @param {number} size */
  entry(name, label, size) {
    const control = h("input", { "aria-label": label, size, value: this.view.params.get(name) });
    control.addEventListener("change", () => this.choose({ [name]: control.value.trim() }));
    return labelled(label, control);
  }

  /** @param {string} name @param {string} text */
  slider(name, text) {
    const [control, told] = [h("input", { type: "range", "aria-label": text }), h("span")];
    control.addEventListener("input", () => this.choose({ [name]: new Date(control.valueAsNumber).toISOString() }));
    return { name, text, control, told, label: h("label", { class: "slider" }, told, control) };
  }

  /** @param {Fabric} fabric */
  set({ runs, times, picture, summary }) {
    const { params, session } = this.view;
    /** @type {[string, string][]} */
    const all = runs.map((run) => [run, run]);
    const key = JSON.stringify([runs, picture?.menus, params.get("run"), params.get("versus")]);
    if (key !== this.shown) {
      fill(
        this.menus,
        runs.length > 1 && this.menu("run", "Run", all, params.get("run")),
        picture?.menus.map(({ name, label, options, chosen }) => this.menu(name, label, options, chosen)),
        (runs.length > 1 || Boolean(times)) &&
          this.menu("versus", "Compare with", [["", "Nothing"], ...all], params.get("versus")),
        // A torus has no names of hosts.
        this.filters.slice(0, summary?.kind === "torus" ? 2 : 3),
      );
    }
    this.shown = key;
    for (const { name, text, control, told, label } of this.sliders) {
      const chosen = Date.parse(params.get(name) ?? params.get("time") ?? "") || times?.to;
      label.hidden = name === "versus_time" && !(times && (picture?.sides.length ?? 0) > 1);
      control.disabled = !times;
      if (times) Object.assign(control, { min: times.from, max: times.to, step: times.step, value: chosen });
      control.ariaValueText = chosen && times ? `${moment(chosen)} UTC` : "this run has no times";
      fill(told, `${text}: ${control.ariaValueText}`);
    }
    fill(this.latest, session.files ? "Latest" : "Live");
    this.latest.ariaPressed = String(!params.has("time"));
    this.latest.hidden = !times;
  }
}
