// One worker's spans, as columns in order of time.

/** The numbers of WorkerState, in activity.proto. */
export const RUNNING = 1, WAITING = 2, BLOCKED = 3, IO_WAIT = 4;
/** Of Cause, in the same. */
export const GIL = 2;

/**
 * @typedef {object} JobLabel
 * @property {string} id Empty once the job has expired.
 * @property {string} name
 * @property {number} hue Which of the job colours it has.
 */

const COLUMNS = /** @type {const} */ (["starts", "ends", "cpu", "states", "causes", "phases", "hues"]);

export class Row {
  length = 0;
  /** The spans from here on are provisional. */
  settled = 0;
  starts = new Float64Array(64);
  ends = new Float64Array(64);
  cpu = new Float32Array(64);
  states = new Uint8Array(64);
  causes = new Uint8Array(64);
  phases = new Uint8Array(64);
  /** Repeats `jobs[i].hue`, so that drawing follows no pointers. */
  hues = new Uint8Array(64);
  /** @type {(JobLabel | null)[]} */
  jobs = [];

  /** @param {any} spans A Spans message. @param {number} index @param {JobLabel | null} job */
  push(spans, index, job) {
    if (this.length === this.starts.length) this.#resize(this.length * 2);
    const at = this.length++;
    this.starts[at] = spans.starts[index];
    this.ends[at] = spans.ends[index];
    this.cpu[at] = spans.cpuSeconds[index];
    this.states[at] = spans.states[index];
    this.causes[at] = spans.causes[index];
    this.phases[at] = spans.phases[index];
    this.hues[at] = job?.hue ?? 0;
    this.jobs[at] = job;
  }

  dropProvisional() {
    this.length = this.jobs.length = this.settled;
  }

  /** Drops the settled spans that had ended by then. @param {number} time */
  dropBefore(time) {
    const dropped = Math.min(this.firstAfter(time), this.settled);
    if (dropped === 0) return;
    for (const name of COLUMNS) this[name].copyWithin(0, dropped, this.length);
    this.jobs.splice(0, dropped);
    this.length -= dropped;
    this.settled -= dropped;
    if (this.starts.length > 4 * Math.max(this.length, 64)) this.#resize(this.starts.length / 2);
  }

  /** The first span that ends after the time, or `length`. @param {number} time */
  firstAfter(time) {
    let low = 0;
    for (let high = this.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if (this.ends[middle] > time) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  /** The span that holds the time, or -1. @param {number} time */
  at(time) {
    const index = this.firstAfter(time);
    return index < this.length && this.starts[index] <= time ? index : -1;
  }

  /** @param {number} capacity */
  #resize(capacity) {
    for (const name of COLUMNS) {
      const old = /** @type {any} */ (this[name]);
      this[name] = new old.constructor(capacity);
      this[name].set(old.subarray(0, this.length));
    }
  }
}
