// What the table and a job's page both show of a Job message.

import { h, setText } from "./dom.js";
import { capitalized, count, duration, enumWord, epoch, NONE, visible } from "./format.js";

/** @param {string} id */
export const jobLink = (id) => `#/jobs/${encodeURIComponent(id)}`;

/** @param {any} job */
export const stateOf = (job) => enumWord(job.state, "JOB_STATE_");

/** @param {any} job */
export const isFinal = (job) => !["queued", "running"].includes(stateOf(job));

/** @param {any} job */
export const nameOf = (job) => visible(job.name) || "Unnamed job";

/** From its start to its end, or to now. @param {any} job */
export function runTime(job) {
  if (!job.startTime || stateOf(job) === "queued") return NONE;
  const end = job.finishTime ? epoch(job.finishTime) : Date.now() / 1000;
  return duration(end - epoch(job.startTime));
}

/** @param {HTMLElement} badge @param {any} job */
export function showState(badge, job) {
  badge.className = `badge ${stateOf(job)}`;
  setText(badge, capitalized(stateOf(job)));
}

export class Progress {
  #fill = h("div.fill");
  #track = h("div.track", { role: "progressbar", "aria-label": "Items done" }, this.#fill);
  #text = h("span");
  element = h("div.progress", {}, this.#track, this.#text);

  /** @param {any} job */
  show(job) {
    const share = stateOf(job) === "succeeded" ? 1 : Number(job.done) / Number(job.total) || 0;
    this.element.classList.toggle("running", stateOf(job) === "running");
    this.#fill.style.width = `${share * 100}%`;
    this.#track.ariaValueNow = `${Math.floor(share * 100)}`;
    setText(this.#text, job.total === undefined ? "Not counted yet" : `${count(job.done)} of ${count(job.total)}`);
  }
}
