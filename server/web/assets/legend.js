// Says what the timeline's inks mean, and how much of the view each has.

import { h, isInUse, setChildren } from "./dom.js";
import { percent } from "./format.js";
import { HUES, KINDS, OTHER_JOB } from "./inks.js";
import { jobLink } from "./job-status.js";

const SAMPLES_PER_ROW = 48;

/** @param {string} ink A class in theme.css. @param {string} name @param {string} amount */
export function legendItem(ink, name, amount) {
  return h("li", {}, h(`span.swatch.ink.${ink}`), name, h("span.muted", {}, amount));
}

export class Legend {
  states = h("ul.legend.states", { "aria-label": "States" });
  jobs = h("ul.legend.jobs", { "aria-label": "Jobs in view" });

  /**
   * @param {import("./viewport.js").Viewport} view
   * @param {import("./raster.js").Totals} totals
   * @param {boolean} byJob
   */
  update(view, { seconds }, byJob) {
    const all = seconds.reduce((sum, each) => sum + each);
    setChildren(this.states, KINDS.flatMap(([ink, name], kind) => {
      if (kind === OTHER_JOB && !view.recording.jobId) return [];
      return [legendItem(ink, name, all ? percent(seconds[kind] / all) : "")];
    }));
    if (!isInUse(this.jobs)) setChildren(this.jobs, byJob ? largestJobs(view).map(jobItem) : []);
  }
}

/** @param {import("./row.js").JobLabel} job */
function jobItem(job) {
  const swatch = h("span.swatch.ink");
  swatch.style.setProperty("--ink", `var(--job-${job.hue})`);
  return h("li", {}, swatch, job.id ? h("a.name", { href: jobLink(job.id) }, job.name || job.id) : "Expired");
}

/** By sampling, since a view may hold as many jobs as spans. @param {import("./viewport.js").Viewport} view */
function largestJobs(view) {
  /** @type {Map<import("./row.js").JobLabel, number>} */
  const hits = new Map();
  const { rows } = view.recording;
  const samples = Math.max(SAMPLES_PER_ROW, Math.ceil(1024 / rows.length));
  for (const row of rows) {
    for (let sample = 0.5; sample < samples; sample++) {
      const job = row.jobs[row.at(view.start + (sample / samples) * view.seconds)];
      if (job) hits.set(job, (hits.get(job) ?? 0) + 1);
    }
  }
  const largest = [...hits].sort((a, b) => b[1] - a[1]).slice(0, HUES);
  return largest.map(([job]) => job).sort((a, b) => a.hue - b.hue);
}
