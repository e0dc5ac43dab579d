// The jobs that run, and those that have ended in a stretch of time.

import { address, get, now, repeat } from "../api.js";
import { fill, form, h, labelled, select, state } from "../dom.js";
import { count, moment, quantity } from "../format.js";
import { Table } from "../table.js";

/** @import { Account, View } from "../types.js" */

/** @type {[string, string][]} */
const STRETCHES = [
  ["1h", "the last hour"],
  ["1d", "the last day"],
  ["7d", "the last week"],
  ["30d", "the last 30 days"],
  ["365d", "the last year"],
];

/** @param {Account} account @param {string} name */
export const figure = (account, name) => (typeof account[name] === "number" ? account[name] : null);

/** A figure with its unit. One whose true value may be higher says so. @param {Account} account @param {string} name @param {string} unit */
export function amount(account, name, unit) {
  return (
    (figure(account, name) !== null && account.lower_bounds?.includes(name) ? "≥ " : "") +
    quantity(figure(account, name), unit)
  );
}

/** @param {Account} job */
function stateOf({ ended, complete, exit_code: code }) {
  return ended === null ? "running" : complete === false ? "incomplete" : code === null ? "ended" : `exit ${code}`;
}

/** @param {View} view */
export function showJobs(view) {
  const { params } = view;
  const user = h("input", { "aria-label": "User", size: 12, value: params.get("user"), placeholder: "any" });
  const account = h("input", { "aria-label": "Account", size: 12, value: params.get("account"), placeholder: "any" });
  const from = select("Ended in", STRETCHES, params.get("from") ?? "1d");
  const submit = () => view.change({ user: user.value.trim(), account: account.value.trim(), from: from.value });
  from.addEventListener("change", submit);
  const id = h("input", { size: 12, required: true });
  const measure = (/** @type {string} */ title, /** @type {string} */ name, /** @type {string} */ unit) => ({
    title,
    isNumber: true,
    value: (/** @type {Account} */ it) => figure(it, name),
    show: (/** @type {Account} */ it) => amount(it, name, unit),
  });
  /** @type {Table<Account>} */
  const table = new Table(
    "Jobs",
    [
      { title: "Job", value: (it) => it.job, show: (it) => h("a", { href: address("/job", { id: it.job }) }, it.job) },
      { title: "Name", value: (it) => it.name },
      { title: "User", value: (it) => it.user ?? it.uid },
      { title: "Account", value: (it) => it.account },
      {
        title: "State",
        value: stateOf,
        show: (it) =>
          h("span", { class: `badge ${it.exit_code || stateOf(it) === "incomplete" ? "bad" : ""}` }, stateOf(it)),
      },
      { title: "Nodes", isNumber: true, value: (it) => figure(it, "nodes_expected") ?? figure(it, "nodes") },
      { title: "Started, UTC", value: (it) => it.started && moment(it.started) },
      measure("Elapsed", "elapsed_seconds", "s"),
      measure("CPU time", "cpu_seconds", "s"),
      measure("GPU time held", "gpu_held_seconds", "s"),
      measure("Energy", "energy_joules", "J"),
    ],
    "No job runs, and none has ended in that time.",
  );
  const note = h("div", { class: "stack" });
  const filter = form(
    submit,
    labelled("User", user),
    labelled("Account", account),
    labelled("Running, or ended in", from),
    h("button", {}, "Filter"),
  );
  const open = form(
    () => view.go(address("/job", { id: id.value.trim() })),
    labelled("Job id", id),
    h("button", {}, "Open"),
  );
  fill(
    view.root,
    h("h1", {}, "Jobs"),
    h("section", { class: "card" }, h("div", { class: "row spread" }, filter, open), table.element, note),
  );
  const work = async (/** @type {AbortSignal} */ round) => {
    const began = performance.now();
    /** @type {{ jobs: Account[], warnings: string[] }} */
    const { jobs, warnings } = await get(
      "jobs",
      { user: params.get("user"), account: params.get("account"), from: params.get("from") ?? "1d" },
      round,
    );
    const since = (/** @type {Account} */ job) =>
      job.started === null ? null : Math.max(0, Math.round((now() - Date.parse(job.started)) / 1000));
    table.set(jobs.reverse().map((job) => (job.ended === null ? { ...job, elapsed_seconds: since(job) } : job)));
    fill(
      note,
      jobs.length > 0 && h("p", { class: "faint" }, count(jobs.length, "job")),
      warnings.map((text) => h("p", { class: "bad" }, text)),
    );
    return Math.max(5000, 20 * (performance.now() - began));
  };
  repeat(view.signal, work, (error) => fill(table.element, state(error.message)));
}
