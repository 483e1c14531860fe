// Everything about one job.

import { ApiError, call } from "./api.js";
import { offerToCancel } from "./cancel.js";
import { button, h, setText } from "./dom.js";
import { Figures } from "./figures.js";
import { count, duration, epoch, NONE, percent, plural } from "./format.js";
import { FailureCard, JobHistory } from "./job-history.js";
import { JobLog } from "./job-log.js";
import { JobProfile } from "./job-profile.js";
import { isFinal, nameOf, runTime, showState, stateOf } from "./job-status.js";
import { poll } from "./poll.js";
import { Timeline } from "./timeline.js";

/** A final job's last spans may reach the daemon just after its outcome. After that nothing changes. */
const READS_OF_A_FINAL_JOB = 4;

export class JobPage {
  #finalReads = 0;
  /** @type {any} */
  #job = null;
  #refreshNow = () => {};
  #title = h("h1", { tabindex: "-1" });
  #badge = h("span");
  #cancel = button("Cancel", () => offerToCancel(this.#job).then(this.#refreshNow), { class: "danger", hidden: "" });
  #warning = h("p.callout", { hidden: "" });
  #skipped = h("p.callout", { hidden: "" });
  #figures = new Figures(["Effective parallelism", "Progress", "Run time", "CPU time"]);
  #failure = new FailureCard();
  #profile = new JobProfile();
  #history = new JobHistory();

  /** @param {import("./main.js").Server} server @param {string} jobId */
  constructor(server, jobId) {
    this.server = server;
    this.jobId = jobId;
    this.timeline = new Timeline(server, jobId);
    this.log = new JobLog(jobId);
    this.body = h("div.stack", { hidden: "" },
      this.#warning, this.#skipped, this.#figures.element, this.#failure.element, this.timeline.element,
      this.#profile.element, this.#history.element, this.log.element);
    this.missing = h("p.card", { hidden: "" },
      "The daemon has no job with the id ", h("code", {}, jobId.slice(0, 80)),
      ". It may have expired, since finished jobs are kept only for the daemon's ", h("code", {}, "--retention"), ".");
    this.element = h("div.stack", {},
      h("div.job-title", {},
        h("a", { href: "#/" }, "← All jobs"),
        h("div.bar", {}, this.#title, h("span.push", {}, this.#badge), this.#cancel)),
      this.missing,
      this.body);
  }

  /** @param {AbortSignal} signal */
  start(signal) {
    this.timeline.start(signal);
    this.#refreshNow = poll(() => this.#refresh(signal), 500, signal);
  }

  /** @param {AbortSignal} signal */
  async #refresh(signal) {
    const request = { jobId: this.jobId };
    let job;
    try {
      ({ job } = await call("GetJob", request));
    } catch (error) {
      if (!(error instanceof ApiError && [400, 404].includes(error.status))) throw error;
    }
    if (signal.aborted) return;
    if (job?.finishTime !== this.#job?.finishTime) this.#finalReads = 0;
    this.#job = job;
    this.#showStatus(job);
    if (!job || (isFinal(job) && this.#finalReads >= READS_OF_A_FINAL_JOB)) return;

    // All three must have ended before the next run, or the log could be read twice from one offset.
    const outcomes = await Promise.allSettled([
      call("ExplainJob", request).then((explanation) => this.#showExplanation(job, explanation)),
      this.timeline.refresh(),
      this.log.refresh(),
    ]);
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
    if (isFinal(job)) this.#finalReads++;
  }

  /** @param {any} job Undefined if there is none. */
  #showStatus(job) {
    const title = job ? nameOf(job) : "No such job";
    setText(this.#title, title);
    document.title = `${title} · Treadle`;
    this.missing.hidden = Boolean(job);
    this.body.hidden = this.#badge.hidden = !job;
    const over = !job || isFinal(job);
    if (over && document.activeElement === this.#cancel) this.#title.focus({ preventScroll: true });
    this.#cancel.hidden = over;
    if (!job) return;

    showState(this.#badge, job);
    this.#warning.hidden = !job.warning;
    setText(this.#warning, job.warning);
    this.#failure.show(job);
    if (job.total === undefined) this.#figures.set("Progress", NONE, "", "The items are not counted yet");
    else {
      const share = stateOf(job) === "succeeded" ? 1 : Math.floor((100 * job.done) / job.total) / 100 || 0;
      this.#figures.set("Progress", percent(share), "", `${count(job.done)} of ${plural(Number(job.total), "item")}`);
    }
    const waited = job.startTime ? `Started ${duration(epoch(job.startTime) - epoch(job.submitTime))} after submission` : "Not started";
    this.#figures.set("Run time", runTime(job), "", job.attempts > 1 ? `Of the last of ${job.attempts} attempts` : waited);
  }

  /** @param {any} job @param {any} explanation An ExplainJobResponse. */
  #showExplanation(job, { profile, earlierAttempts, failedItems }) {
    this.#skipped.hidden = !Number(failedItems);
    setText(this.#skipped, `${plural(Number(failedItems), "item")} failed, and the job went on. job.errors() has the exceptions.`);
    this.#history.show(job, earlierAttempts);
    this.#profile.show(profile, job.kind === "JOB_KIND_CALL");
    if (profile) {
      const workers = `of ${plural(this.server.workers, "worker")}`;
      this.#figures.set("Effective parallelism", `${profile.parallelism.toFixed(1)}×`, workers, "Cores that it really kept busy");
      this.#figures.set("CPU time", duration(profile.cpuSeconds), "", `In ${duration(profile.seconds)}, from its first start`);
    } else {
      for (const name of ["Effective parallelism", "CPU time"]) this.#figures.set(name, NONE, "", "No activity is recorded");
    }
  }
}
