// The page's copy of the daemon's spans. It drops what the daemon drops, and so is as bounded.

import { call } from "./api.js";
import { epoch, visible } from "./format.js";
import { Hues } from "./hues.js";
import { GIL, Row, WAITING } from "./row.js";

/** Work that is further apart than this, in seconds, belongs to separate bursts. */
const BURST_GAP = 2;

export class Recording {
  /** @type {Row[]} */
  rows = [];
  /** In seconds since 1970. Other times are in seconds after it, and it moves if the daemon's clock is set. */
  origin = 0;
  /** Counts the daemon's runs that it has seen. */
  generation = 0;
  start = 0;
  end = 0;

  #cursor = "";
  #hues = new Hues();
  /** @type {Promise<void> | null} */
  #fetching = null;

  /** @param {string} [jobId] Keeps to that job's time. */
  constructor(jobId = "") {
    this.jobId = jobId;
  }

  /** Asks for what is new. Calls that overlap share one request, or its spans would come twice. */
  fetch() {
    return (this.#fetching ??= this.#fetchPages().finally(() => (this.#fetching = null)));
  }

  async #fetchPages() {
    let page;
    do {
      page = await call("GetActivity", { jobId: this.jobId, cursor: this.#cursor });
      this.#take(page);
    } while (page.more);
  }

  /** @param {any} page A GetActivityResponse. */
  #take(page) {
    if (page.restarted) [this.rows, this.#hues] = [[], new Hues()];
    if (page.restarted || !this.#cursor) this.generation++;
    this.#cursor = page.cursor;
    this.origin = epoch(page.origin);
    this.start = page.start;
    this.end = page.end;

    for (const job of page.jobs) job.name = visible(job.name);
    for (const row of this.rows) row.dropProvisional();
    this.#append(page.spans, page.jobs, true);
    for (const row of this.rows) row.settled = row.length;
    this.#append(page.openSpans, page.jobs, false);
    for (const row of this.rows) row.dropBefore(this.start);
  }

  /** @param {any} spans A Spans message, if there are any. @param {any[]} jobs @param {boolean} settled */
  #append(spans, jobs, settled) {
    /** @type {(import("./row.js").JobLabel | null)[]} */
    const labels = new Array(jobs.length + 1).fill(null);
    spans?.workers.forEach((/** @type {number} */ worker, /** @type {number} */ index) => {
      while (this.rows.length <= worker) this.rows.push(new Row());
      const position = spans.jobs[index];
      const job = position ? (labels[position] ??= this.#hues.label(jobs[position - 1], spans.starts[index], this.rows)) : null;
      if (job && settled) this.#hues.charge(job, spans.ends[index] - spans.starts[index]);
      this.rows[worker].push(spans, index, job);
    });
  }

  /** CPU seconds for each second, over the last few. @param {number} seconds */
  coresBusy(seconds) {
    const from = Math.max(this.start, this.end - seconds);
    let cpu = 0;
    for (const row of this.rows) {
      for (let i = row.firstAfter(from); i < row.length; i++) {
        const cut = row.starts[i] < from;
        cpu += row.cpu[i] * (cut ? (row.ends[i] - from) / (row.ends[i] - row.starts[i]) : 1);
      }
    }
    return this.end > from ? cpu / (this.end - from) : 0;
  }

  /** Whether a worker has waited for the GIL in the last few. @param {number} seconds */
  sawGil(seconds) {
    return this.rows.some((row) => row.causes.subarray(row.firstAfter(this.end - seconds), row.length).includes(GIL));
  }

  /** When a worker last had a job, or -Infinity. */
  lastWork() {
    let last = -Infinity;
    for (const row of this.rows) {
      let i = row.length - 1;
      while (i >= 0 && row.states[i] === WAITING) i--;
      if (i >= 0) last = Math.max(last, row.ends[i]);
    }
    return last;
  }

  /** The latest stretch of work without a long pause. @returns {[number, number] | null} */
  lastBurst() {
    const end = this.lastWork();
    if (end === -Infinity) return null;
    const next = this.rows.map((row) => row.length - 1);
    let start = end;
    for (let before = Infinity; start < before; ) {
      before = start;
      this.rows.forEach((row, worker) => {
        for (; next[worker] >= 0 && row.ends[next[worker]] > start - BURST_GAP; next[worker]--) {
          if (row.states[next[worker]] !== WAITING) start = Math.min(start, row.starts[next[worker]]);
        }
      });
    }
    return [start, end];
  }
}
