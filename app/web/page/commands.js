// The controls that switch spies and start zooms. A viewer sees them, and cannot use them.

import { get, post, repeat } from "./api.js";
import { action, confirmed, fill, h, labelled, problem, toast } from "./dom.js";
import { quantity, whole } from "./format.js";
import { Table } from "./table.js";

/** @import { Applied, Spies, Spy, View } from "./types.js" */

/** The attributes of a control that changes the cluster. @param {View} view */
export function forAdmins({ session }) {
  return session.role === "admin" ? {} : { disabled: true, title: "A viewer cannot change anything." };
}

/** @param {string} done @param {Applied} applied */
function tell(done, { hosts, unreachable }) {
  const parts = [
    hosts ? `${done} on ${hosts}.` : "No host has changed.",
    unreachable && `Not reached: ${unreachable}.`,
  ];
  toast(parts.filter(Boolean).join(" "), unreachable !== "");
}

/** @param {string} zoom @param {"start" | "stop"} action @param {{ on?: string, job?: string }} where */
export async function runZoom(zoom, action, where) {
  tell(`Zoom ${zoom} ${action === "start" ? "runs" : "has ended"}`, await post("zoom", { zoom, action, ...where }));
}

/** @param {Spy} spy @param {"enable" | "disable" | "reset"} action */
async function switchSpy({ spy, host, every: pace }, action) {
  const on = h("input", { value: host, size: 28, required: true });
  const every = h("input", { size: 9, placeholder: pace === null ? "" : "as it is" });
  const lasts = h("input", { size: 11, placeholder: "until reset" });
  const [verb, done] = {
    enable: ["Enable", "is enabled"],
    disable: ["Disable", "is disabled"],
    reset: ["Reset", "follows the graph"],
  }[action];
  const controls = [
    labelled("Hosts or group", on),
    action === "enable" && labelled("Every, such as 100ms", every),
    action !== "reset" && labelled("For, such as 5m", lasts),
  ];
  const about =
    action === "reset" ? "Zooms and the graph file decide again." : "A command outranks zooms and the graph file.";
  if (
    !(await confirmed(
      `${verb} the spy ${spy}`,
      verb ?? "",
      h("p", { class: "faint" }, about),
      h("div", { class: "row" }, controls),
    ))
  )
    return;
  const given = (/** @type {HTMLInputElement} */ input) => input.value.trim() || undefined;
  tell(`${spy} ${done}`, await post("switch", { spy, action, on: on.value, every: given(every), for: given(lasts) }));
}

/**
 * A table of spies that keeps itself up to date, with buttons to switch them.
 * @param {View} view
 * @param {{ on?: string, only?: string, signal?: AbortSignal, heard?: (spies: Spy[]) => void }} options
 */
export function spyTable(view, { on, only, signal = view.signal, heard }) {
  const button = (
    /** @type {Spy} */ spy,
    /** @type {"enable" | "disable" | "reset"} */ verb,
    /** @type {string} */ text,
  ) =>
    action(text, () => switchSpy(spy, verb).then(refresh), {
      "aria-label": `${text} ${spy.spy} on ${spy.host}`,
      ...forAdmins(view),
    });
  const cost = (/** @type {Spy} */ spy) => (spy.cpu === null || spy.samples === 0 ? null : spy.cpu / spy.samples);
  /** @type {Table<Spy>} */
  const table = new Table(
    "Spies",
    [
      { title: "Spy", value: (it) => it.spy },
      { title: "Hosts", value: (it) => it.host },
      {
        title: "State",
        value: (it) => it.state,
        show: (it) => [
          h("span", { class: ["failed", "stalled"].includes(it.state) && "bad" }, it.state),
          it.why && h("p", { class: "faint" }, it.why),
        ],
      },
      { title: "Every", isNumber: true, value: (it) => it.every, show: (it) => quantity(it.every, "s") },
      {
        title: "Set by",
        value: (it) => it.set_by + (it.remaining === null ? "" : `, ${quantity(Math.ceil(it.remaining), "s")} left`),
      },
      { title: "Records", isNumber: true, value: (it) => it.records, show: (it) => whole(it.records) },
      { title: "CPU a read", isNumber: true, value: cost, show: (it) => quantity(cost(it), "s") },
      {
        title: "Switch",
        value: () => null,
        show: (it) =>
          h(
            "div",
            { class: "joined" },
            button(it, "enable", "Enable"),
            button(it, "disable", "Disable"),
            button(it, "reset", "Reset"),
          ),
      },
    ],
    "No spy is deployed on a host that answers.",
  );
  const note = h("div", { class: "stack" });
  const work = async (/** @type {AbortSignal} */ round) => {
    const began = performance.now();
    /** @type {Spies} */
    const { spies, unreachable } = await get("spies", { on, grouped: "true" }, round);
    table.set(spies.filter((spy) => !only || spy.spy === only));
    fill(note, unreachable && h("p", { class: "warn" }, `Not reached: ${unreachable}`));
    heard?.(spies);
    // This asks every host that it is about, so it goes by how long that takes.
    return Math.min(30_000, Math.max(2000, 15 * (performance.now() - began)));
  };
  const refresh = repeat(signal, work, (error) => [table.set([]), fill(note, problem(error))]);
  return { elements: [table.element, note], refresh };
}
