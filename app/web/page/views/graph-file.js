// Edits the graph file: its mistakes as they are typed, its plan, a deploy and a rollback.

import { get, post } from "../api.js";
import { forAdmins } from "../commands.js";
import { action, card, confirmed, fill, h, problem, toast } from "../dom.js";

/** @import { Checked, Deployment, Diagnostic, Graph, View } from "../types.js" */

const STARTER = `[spies.cpu]

[spies.mem]

[spies.load]

[stones.home]
kind = "bridge"
from = ["cpu", "mem", "load"]
to = "ranger"

[stones.history]
kind = "store"
from = "home"
retain = "7d"
`;
const LINE_HEIGHT = 20;

/** An edit outlives a visit to another view, with the number of the graph that it began from. @type {{ text: string, base: number } | null} */
let draft = null;
addEventListener("beforeunload", (event) => draft && event.preventDefault());

/** @param {Deployment} result */
function describe({ summary, outcome, refusals, unreachable, overridden, notes }) {
  const remarks = [
    ...notes,
    unreachable && `Not reached, and will catch up: ${unreachable}`,
    overridden.length > 0 && `Commands outrank the file until they are reset, for: ${overridden.join(", ")}`,
  ];
  return [
    outcome === "invalid" ? problem("The file has mistakes.") : h("pre", {}, summary),
    ...refusals.map((it) => problem(`${it.hosts} would not run this graph: ${it.why}`)),
    ...remarks.map((text) => text && h("p", { class: "warn" }, text)),
  ];
}

/** @param {View} view @param {Graph | null} graph */
export function editor(view, graph) {
  const text = h("textarea", {
    "aria-label": "The graph file",
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
  });
  text.value = graph?.canary ?? graph?.text ?? STARTER;
  const [deployed, base] = [text.value, draft?.base ?? graph?.graph ?? 0];
  text.value = draft?.text ?? deployed;
  const [gutter, mistakes, plan] = [
    h("pre", { class: "gutter", "aria-hidden": "true" }),
    h("div", { class: "stack", "aria-live": "polite" }),
    h("div", { class: "stack" }),
  ];

  const number = (/** @type {Diagnostic[]} */ errors) => {
    const wrong = new Set(errors.map((it) => it.line));
    fill(
      gutter,
      text.value
        .split("\n")
        .flatMap((_, at) => (wrong.has(at + 1) ? [h("mark", {}, String(at + 1)), "\n"] : [`${at + 1}\n`])),
    );
    gutter.scrollTop = text.scrollTop;
  };
  const point = (/** @type {Diagnostic} */ { line, column }) => {
    const all = text.value.split("\n");
    const [start, own] = [all.slice(0, line - 1).reduce((sum, it) => sum + it.length + 1, 0), all[line - 1] ?? ""];
    text.focus();
    text.setSelectionRange(start + [...own].slice(0, column - 1).join("").length, start + own.length);
    text.scrollTop = (line - 5) * LINE_HEIGHT;
  };
  const list = (/** @type {Checked} */ { errors, warnings }) => {
    const item = (/** @type {Diagnostic} */ it, /** @type {string} */ level) =>
      h(
        "button",
        { class: "plain mistake", onclick: () => point(it) },
        h("span", { class: level }, `Line ${it.line}: ${it.message}`),
        it.help && h("p", { class: "faint" }, it.help),
      );
    number(errors);
    fill(
      mistakes,
      errors.length === 0 && h("p", { class: "faint" }, "No mistakes."),
      errors.map((it) => item(it, "bad")),
      warnings.map((it) => item(it, "warn")),
    );
  };
  let timer = 0;
  const check = async () => {
    const sent = text.value;
    /** @type {Checked | Error} */
    const checked = await post("check", { text: sent }, view.signal).catch((error) => error);
    if (sent !== text.value) return;
    if (checked instanceof Error) fill(mistakes, problem(checked));
    else list(checked);
  };
  const unplanned = () =>
    fill(
      plan,
      h(
        "p",
        { class: "faint" },
        "Plan shows what a deploy would change, and asks every host whether it would run the file.",
      ),
    );
  text.addEventListener("scroll", () => (gutter.scrollTop = text.scrollTop));
  text.addEventListener("input", () => {
    draft = text.value === deployed ? null : { text: text.value, base };
    number([]);
    unplanned();
    clearTimeout(timer);
    timer = setTimeout(check, 300);
  });

  const makePlan = async () => {
    /** @type {Deployment} */
    const result = await post("plan", { text: text.value });
    list(result);
    fill(plan, describe(result));
    return result;
  };
  const conclude = (/** @type {Deployment} */ result) => {
    if (!["deployed", "unchanged"].includes(result.outcome))
      return [fill(plan, describe(result)), toast("Nothing has changed.", true)];
    const away = result.unreachable && ` Not reached, and will catch up: ${result.unreachable}.`;
    toast(
      result.outcome === "unchanged"
        ? `This file runs already, as graph ${result.graph}.`
        : `Graph ${result.graph} runs on ${result.hosts}.${away}`,
      away !== "",
    );
    return view.change({});
  };
  const deploy = async () => {
    const [sent, planned] = [text.value, await makePlan()];
    if (planned.outcome !== "planned") return toast("Nothing has changed, since the plan shows a problem.", true);
    const canary = h("input", { size: 24, placeholder: "all hosts" });
    if (
      !(await confirmed("Deploy this graph?", "Deploy", describe(planned), h("label", {}, "Try it first on", canary)))
    )
      return undefined;
    /** @type {Deployment} */
    const result = await post("deploy", { text: sent, base, canary: canary.value.trim() || undefined });
    if (["deployed", "unchanged"].includes(result.outcome)) draft = null;
    return conclude(result);
  };
  const rollBack = async () => {
    /** A trial may have begun since this view was opened. @type {Graph | null} */
    const latest = await get("graph", {}, view.signal);
    const what = latest?.canary
      ? "This ends the trial, and its hosts return to the current graph."
      : "The cluster returns to the graph before this one.";
    if (await confirmed("Roll back?", "Roll back", h("p", {}, what)))
      conclude(await post("rollback", { base: graph?.graph ?? 0 }));
  };
  const discard = async () => {
    if (
      draft &&
      !(await confirmed("Discard your edits?", "Discard", h("p", {}, "The editor returns to the deployed file.")))
    )
      return;
    draft = null;
    view.change({});
  };

  const buttons = h(
    "div",
    { class: "row" },
    action("Plan", makePlan),
    action("Deploy", deploy, { class: "primary", ...forAdmins(view) }),
    action("Roll back", rollBack, graph ? forAdmins(view) : { disabled: true }),
    action("Discard edits", discard),
  );
  const origin =
    base !== (graph?.graph ?? 0)
      ? `Your edits began from graph ${base}. Copy what you need, and discard them to get the current file.`
      : graph?.canary && "This is the file that is being tried.";
  number([]);
  unplanned();
  check();
  const left = h(
    "section",
    { class: "card", "aria-label": "Editor" },
    buttons,
    origin && h("p", { class: "warn" }, origin),
    h("div", { class: "editor" }, gutter, text),
  );
  return h(
    "div",
    { class: "beside wide" },
    left,
    h("div", { class: "stack" }, card("Check", mistakes), card("Plan", plan)),
  );
}
