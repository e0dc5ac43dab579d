// Numbers with their units, and times. All times are in UTC, as in SQL and on the command line.

/** @type {[string, number][]} Each unit, and how many of it make the next. */
const SIZES = [
  ["B", 1024],
  ["KiB", 1024],
  ["MiB", 1024],
  ["GiB", 1024],
  ["TiB", 1024],
  ["PiB", 1024],
  ["EiB", Infinity],
];
/** @type {[string, number][]} */
const TIMES = [
  ["ns", 1000],
  ["us", 1000],
  ["ms", 1000],
  ["s", 60],
  ["min", 60],
  ["h", 24],
  ["d", Infinity],
];
/** @type {[string, number][]} */
const COUNTS = [
  ["", 1000],
  ["k", 1000],
  ["M", 1000],
  ["G", 1000],
  ["T", 1000],
  ["P", 1000],
  ["E", Infinity],
];

/** The order that has `cn9` before `cn10`. */
export const natural = new Intl.Collator("en", { numeric: true }).compare;

/**
 * The multiple of a unit that suits a size.
 * @param {number} size
 * @param {string} unit
 * @returns {{ factor: number, suffix: string }} What to divide by, and what to write after the result.
 */
export function scaleFor(size, unit) {
  const [base = "", ...rest] = unit.split("/");
  const per = rest.map((part) => `/${part}`).join("");
  // Time for each second is a share, and stays in the unit that it came in.
  const [ladder, start] = [SIZES, TIMES]
    .map(
      (steps) =>
        /** @type {const} */ ([
          steps,
          steps.findIndex(([name]) => name === (steps === SIZES ? base.replace(/^bytes$/, "B") : unit)),
        ]),
    )
    .find(([, at]) => at >= 0) ?? [COUNTS, 0];
  if (ladder === COUNTS && size < 100_000)
    return { factor: 1, suffix: base === "%" ? unit : base === "" || base === "1" ? per : ` ${unit}` };
  let [factor, at] = [1, start];
  for (; size >= factor * (ladder[at]?.[1] ?? Infinity); at++) factor *= ladder[at]?.[1] ?? 1;
  for (; ladder === TIMES && at > 0 && size > 0 && size < factor; at--) factor /= ladder[at - 1]?.[1] ?? 1;
  const name = (ladder[at]?.[0] ?? "").replace("us", "µs");
  return {
    factor,
    suffix: ladder !== COUNTS ? ` ${name}${per}` : base === "" || base === "1" ? `${name}${per}` : `${name} ${unit}`,
  };
}

/** At least three significant digits, so that a small number never reads as zero. @param {number} number */
export function plain(number) {
  const size = Math.abs(number);
  if (size !== 0 && (size < 1e-4 || size >= 1e15)) return number.toExponential(2);
  return size >= 1000 ? Math.round(number).toLocaleString("en") : String(Number(number.toPrecision(3)));
}

/** Such as `1.5 GiB/s`. What is missing is a dash. @param {number | null | undefined} number @param {string} unit */
export function quantity(number, unit = "") {
  if (number === null || number === undefined) return "–";
  const { factor, suffix } = scaleFor(Math.abs(number), unit);
  return plain(number / factor) + suffix;
}

/** Every digit of a count. @param {number} number */
export const whole = (number) => number.toLocaleString("en");

/** Such as `1 host` or `2 hosts`. @param {number} number @param {string} noun */
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Such as `2026-01-31 12:00:00`. @param {number | string} time */
export function moment(time, withMillis = false) {
  return new Date(time)
    .toISOString()
    .slice(0, withMillis ? 23 : 19)
    .replace("T", " ");
}

/** Cuts a long name short. @param {string} text @param {number} most */
export function shortened(text, most) {
  const letters = [...text];
  return letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : text;
}

/** A value of a record or a query, exactly. @param {unknown} value @returns {string} */
export function exact(value) {
  if (!Array.isArray(value)) return String(value);
  return `[${value.map((item) => (typeof item === "string" ? JSON.stringify(item) : exact(item))).join(", ")}]`;
}
