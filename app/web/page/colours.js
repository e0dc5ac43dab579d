// Colours that stay apart in the common kinds of colour blindness: viridis for amounts, and Okabe and Ito's for lines.

import { h } from "./dom.js";

/** Viridis at even steps. Its lightness rises all the way. */
const STOPS = [
  [68, 1, 84],
  [72, 40, 120],
  [62, 73, 137],
  [49, 104, 142],
  [38, 130, 142],
  [31, 158, 137],
  [53, 183, 121],
  [110, 206, 88],
  [181, 222, 43],
  [253, 231, 37],
];
const RAMP = Array.from({ length: 256 }, (_, at) => {
  const place = (at / 255) * (STOPS.length - 1);
  const [low = [], high = []] = [STOPS[Math.floor(place)], STOPS[Math.ceil(place)]];
  return low.map((part, channel) => Math.round(part + ((high[channel] ?? part) - part) * (place % 1)));
});
const NAMES = RAMP.map((rgb) => `rgb(${rgb.join(" ")})`);

export const LINE_COLOURS = 8;

/** @param {number} share */
const step = (share) => Math.round(255 * Math.min(1, Math.max(0, share || 0)));

/** Red, green and blue for a share from 0 to 1. @param {number} share */
export const rgbOf = (share) => RAMP[step(share)] ?? [];

/** @param {number} share */
export const colourOf = (share) => NAMES[step(share)] ?? "";

/** A colour of the theme, such as `ink` or `line0`. @param {string} name */
export const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** @param {string} name Of the theme. */
export function swatch(name) {
  const patch = h("span", { class: "swatch" });
  patch.style.background = `var(--${name})`;
  return patch;
}

/** The ramp between the texts of its ends. @param {string} low @param {string} high */
export function scale(low, high) {
  const bar = h("i");
  bar.style.background = `linear-gradient(to right, ${STOPS.map((rgb) => `rgb(${rgb.join(" ")})`).join()})`;
  return h("span", { class: "scale" }, low, bar, high);
}
