// Shares a few colours among any number of jobs, so that the large ones in a view differ.

import { HUES } from "./inks.js";

/** @typedef {import("./row.js").JobLabel} JobLabel */

/** A job keeps its colour unless this many others come between two of its spans. */
const KNOWN_JOBS = 4096;
/** How fast a colour's use is forgotten. */
const HALF_LIFE_SECONDS = 20;

export class Hues {
  /** The least recently seen first. @type {Map<string, JobLabel>} */
  #known = new Map();
  /** The seconds of work that each hue has lately coloured. */
  #use = new Float64Array(HUES);
  #time = 0;

  /**
   * A new job gets the least used hue, of those that no worker is showing if there are any.
   * @param {{id: string, name: string}} job
   * @param {number} time Of its first span.
   * @param {import("./row.js").Row[]} rows
   * @returns {JobLabel}
   */
  label({ id, name }, time, rows) {
    const label = this.#known.get(id) ?? { id, name, hue: this.#choose(time, rows) };
    this.#known.delete(id);
    this.#known.set(id, label);
    if (this.#known.size > 2 * KNOWN_JOBS) this.#known = new Map([...this.#known].slice(KNOWN_JOBS));
    return label;
  }

  /** @param {JobLabel} job @param {number} seconds */
  charge(job, seconds) {
    this.#use[job.hue] += seconds;
  }

  /** @param {number} time @param {import("./row.js").Row[]} rows */
  #choose(time, rows) {
    const kept = 0.5 ** (Math.max(0, time - this.#time) / HALF_LIFE_SECONDS);
    this.#time = Math.max(time, this.#time);
    let showing = 0;
    for (const row of rows) if (row.jobs.at(-1)) showing |= 1 << row.hues[row.length - 1];
    if (showing === (1 << HUES) - 1) showing = 0;

    let best = -1;
    for (let hue = 0; hue < HUES; hue++) {
      this.#use[hue] *= kept;
      if (!(showing & (1 << hue)) && (best < 0 || this.#use[hue] < this.#use[best])) best = hue;
    }
    return best;
  }
}
