// Turns spans into pixels, at a cost of one step for each span and each pixel.
//
// A column of pixels is a stacked bar of what its worker did in that time. So spans far below a
// pixel show as their mix, and a running span is only as tall as its share of a core.

import { HELD_UP, HUES, IDLE, IDLE_INK, IN_IO, INKS, inks, KINDS, OTHER_JOB, OTHER_JOB_INK, STARVED } from "./inks.js";
import { BLOCKED, RUNNING, WAITING } from "./row.js";

/** A running span with this much of a core is drawn full: interrupts and sampling take the rest. */
const WHOLE_CORE = 0.9;
const GOLDEN_RATIO = 0.6180339887;

/**
 * @typedef {object} Totals Of what was drawn.
 * @property {number} spans
 * @property {number} cpu Seconds; of the recording's job alone, if it has one.
 * @property {Float64Array} seconds By kind.
 */

export class Raster {
  image = new ImageData(1, 1);
  #pixels = new Uint32Array(1);
  #inks = inks(false);
  /** The seconds that each ink has in the current column. */
  #column = new Float64Array(INKS);

  /**
   * @param {import("./viewport.js").Viewport} view
   * @param {{width: number, rows: number, pitch: number, thickness: number}} size In device pixels.
   * @param {boolean} byJob
   * @returns {Totals}
   */
  paint(view, { width, rows, pitch, thickness }, byJob) {
    if (this.image.width !== width || this.image.height !== rows * pitch) {
      this.image = new ImageData(width, rows * pitch);
      this.#pixels = new Uint32Array(this.image.data.buffer);
    }
    this.#pixels.fill(0);
    this.#inks = inks(byJob);
    const totals = { spans: 0, cpu: 0, seconds: new Float64Array(KINDS.length) };
    if (view.seconds > 0) {
      view.recording.rows.slice(0, rows).forEach((row, worker) => {
        this.#paintRow(row, view, worker * pitch, thickness, byJob, totals);
      });
    }
    return totals;
  }

  /**
   * @param {import("./row.js").Row} row
   * @param {import("./viewport.js").Viewport} view
   * @param {number} top
   * @param {number} height
   * @param {boolean} byJob
   * @param {Totals} totals
   */
  #paintRow(row, view, top, height, byJob, totals) {
    const { starts, ends, cpu, states, hues, jobs, length } = row;
    const { start, recording: { jobId } } = view;
    const { width } = this.image;
    const step = view.seconds / width;
    const column = this.#column;
    const { seconds } = totals;
    const first = row.firstAfter(start);
    let cpuSeconds = 0;
    let i = first;

    for (let x = 0; x < width && i < length; x++) {
      const left = start + x * step;
      const right = left + step;
      let used = 0;
      for (; i < length && starts[i] < right; i++) {
        const overlap = Math.min(ends[i], right) - Math.max(starts[i], left);
        if (overlap > 0) {
          let kind, ink;
          let amount = overlap;
          if (states[i] === WAITING) {
            kind = IDLE;
            ink = IDLE_INK;
          } else if (jobId && jobs[i]?.id !== jobId) {
            kind = OTHER_JOB;
            ink = OTHER_JOB_INK;
          } else {
            const share = cpu[i] / (ends[i] - starts[i]);
            cpuSeconds += overlap * share;
            kind = states[i] === RUNNING ? 0 : states[i] === BLOCKED ? HELD_UP : IN_IO;
            ink = kind * HUES + (byJob ? hues[i] : 0);
            if (states[i] === RUNNING && share < WHOLE_CORE) {
              amount *= share;
              column[ink + HUES] += overlap - amount;
              seconds[STARVED] += overlap - amount;
              used |= 1 << (ink + HUES);
            }
          }
          column[ink] += amount;
          seconds[kind] += amount;
          used |= 1 << ink;
        }
        if (ends[i] > right) break;
      }
      this.#paintColumn(x, top, height, used, step);
    }
    totals.cpu += cpuSeconds;
    totals.spans += i - first + (i < length && starts[i] < view.end ? 1 : 0);
  }

  /**
   * Stacks the column's inks from the bottom, and empties it.
   * @param {number} x
   * @param {number} top
   * @param {number} height
   * @param {number} used A bit for each ink that the column has.
   * @param {number} step The column's length in seconds.
   */
  #paintColumn(x, top, height, used, step) {
    const { side, tiles } = this.#inks;
    const pixels = this.#pixels;
    const column = this.#column;
    const { width } = this.image;
    const middle = height >> 1;
    // Each column rounds at another point, so a share below one pixel still gets its due on average.
    let level = 0.02 + 0.96 * ((x * GOLDEN_RATIO) % 1);
    let at = (top + height - 1) * width + x;
    let tileY = (height - 1) % side;
    for (let filled = 0; used; used &= used - 1) {
      const ink = 31 - Math.clz32(used & -used);
      level += (column[ink] / step) * height;
      column[ink] = 0;
      const tile = (ink * side + (x % side)) * side;
      for (const until = Math.min(level | 0, height); filled < until; filled++, at -= width) {
        const onIdleLine = ink === IDLE_INK && filled === middle;
        pixels[at] = tiles[onIdleLine ? OTHER_JOB_INK * side * side : tile + tileY];
        tileY = (tileY || side) - 1;
      }
    }
  }
}
