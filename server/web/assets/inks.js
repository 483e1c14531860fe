// What the timeline paints with. An ink is a tile of pixels: a colour, and a state's pattern.

import { rgb, theme } from "./theme.js";

/** @typedef {import("./theme.js").Rgb} Rgb */

export const HUES = 7;

/** Kinds of time, in the order in which they stack up. A hue has an ink for each of the first four. */
export const ON_CORE = 0, STARVED = 1, HELD_UP = 2, IN_IO = 3, OTHER_JOB = 4, IDLE = 5;

/** By kind: the class in theme.css, and the name. */
export const KINDS = [
  ["running", "Running"],
  ["starved", "Waiting for a core"],
  ["blocked", "Blocked"],
  ["io", "I/O wait"],
  ["other", "Other jobs"],
  ["waiting", "No work"],
];

/** The ink of a kind with a hue is `kind * HUES + hue`. All inks fit a 32-bit mask. */
export const OTHER_JOB_INK = 4 * HUES, IDLE_INK = OTHER_JOB_INK + 1, INKS = IDLE_INK + 1;

/** @param {Rgb} from @param {Rgb} to @param {number} share */
const mix = (from, to, share) => /** @type {Rgb} */ (from.map((v, i) => v + (to[i] - v) * share));

/** @param {Rgb} base @param {number} kind @param {number} x @param {number} y In CSS pixels. */
function shade(base, kind, x, y) {
  if (kind === STARVED) return mix(rgb("card"), base, 0.35);
  if (kind === HELD_UP && (x + y) % 6 < 2) return mix(base, [255, 255, 255], 0.47);
  if (kind === IN_IO && x >= 2 && x < 4 && y >= 2 && y < 4) return mix(base, [0, 0, 0], 0.4);
  return base;
}

/** @type {Map<string, {side: number, tiles: Uint32Array}>} */
const made = new Map();
theme.addEventListener("change", () => made.clear());

/**
 * Every ink's square tile, column by column, as ImageData's pixels.
 * @param {boolean} byJob Otherwise the state decides the colour, and only hue 0 is used.
 */
export function inks(byJob) {
  const scale = Math.max(1, Math.round(devicePixelRatio));
  const name = `${byJob} ${scale}`;
  const found = made.get(name);
  if (found) return found;

  const side = 6 * scale;
  const bytes = new Uint8ClampedArray(INKS * side * side * 4);
  for (let ink = 0, at = 0; ink < INKS; ink++) {
    const kind = ink < OTHER_JOB_INK ? Math.floor(ink / HUES) : OTHER_JOB + ink - OTHER_JOB_INK;
    const ofState = KINDS[kind === STARVED ? ON_CORE : kind][0];
    const base = rgb(byJob && kind < OTHER_JOB ? `job-${ink % HUES}` : ofState);
    for (let x = 0; x < side; x++) {
      for (let y = 0; y < side; y++, at += 4) bytes.set([...shade(base, kind, x / scale, y / scale), 255], at);
    }
  }
  const result = { side, tiles: new Uint32Array(bytes.buffer) };
  made.set(name, result);
  return result;
}
