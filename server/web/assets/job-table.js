// The list of jobs, with its filter and pages.

import { ApiError, call } from "./api.js";
import { offerToCancel } from "./cancel.js";
import { button, h, isInUse, setText } from "./dom.js";
import { ago, capitalized, dateAndTime, epoch } from "./format.js";
import { isFinal, jobLink, nameOf, Progress, runTime, showState } from "./job-status.js";
import { poll } from "./poll.js";

const PAGE_SIZE = 15;
const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];
/** How long the rows stay put after the pointer has moved over them. */
const AIM_MS = 1500;

class JobRow {
  #link = h("a");
  #badge = h("span");
  #progress = new Progress();
  #queue = h("td.queue");
  #submitted = h("td.submitted");
  #duration = h("td.duration");

  /** @param {any} job @param {(job: any) => void} onCancel */
  constructor(job, onCancel) {
    this.job = job;
    this.cancel = button("Cancel", () => onCancel(this.job), { "aria-label": `Cancel ${nameOf(job)}` });
    Object.assign(this.#link, { href: jobLink(job.id), textContent: nameOf(job), title: nameOf(job) });
    this.#submitted.title = dateAndTime(epoch(job.submitTime));
    this.element = h("tr", {},
      h("td", {}, this.#link, h("code", {}, job.id)),
      h("td.state", {}, this.#badge),
      h("td.done", {}, this.#progress.element),
      this.#queue, this.#submitted, this.#duration,
      h("td.actions", {}, this.cancel));
  }

  /** @param {any} job */
  show(job) {
    this.job = job;
    showState(this.#badge, job);
    this.#progress.show(job);
    setText(this.#queue, job.queue);
    setText(this.#submitted, ago(Date.now() / 1000 - epoch(job.submitTime)));
    setText(this.#duration, runTime(job));
    if (isFinal(job) && document.activeElement === this.cancel) this.#link.focus({ preventScroll: true });
    this.cancel.hidden = isFinal(job);
  }
}

export class JobTable {
  /** @type {Map<string, JobRow>} */
  #rows = new Map();
  /** The tokens of the pages up to the one shown. */
  #pages = [""];
  #nextPage = "";
  /** The request that the rows answer. */
  #shown = "";
  #heldUntil = 0;
  #refreshNow = () => {};

  #search = h("input", {
    type: "search",
    placeholder: "Name, id or queue",
    "aria-label": "Filter by name, id or queue",
    maxlength: "200",
    oninput: () => this.#turnTo([""]),
  });
  #state = h("select", { "aria-label": "State", onchange: () => this.#turnTo([""]) },
    h("option", { value: "JOB_STATE_UNSPECIFIED" }, "All states"),
    ...STATES.map((state) => h("option", { value: `JOB_STATE_${state.toUpperCase()}` }, capitalized(state))));
  #body = h("tbody", { onpointermove: () => (this.#heldUntil = performance.now() + AIM_MS) });
  #nothing = h("p.nothing", { hidden: "" });
  #status = h("span.push");
  #newer = button("Newer", () => this.#pages.length > 1 && this.#turnTo(this.#pages.slice(0, -1)));
  #older = button("Older", () => this.#nextPage && this.#turnTo([...this.#pages, this.#nextPage]));
  #pager = h("div.bar.pager", {}, this.#status, h("div.joined", {}, this.#newer, this.#older));

  /** @param {(none: boolean) => void} onCounted Told whether the daemon has no jobs at all. */
  constructor(onCounted) {
    this.onCounted = onCounted;
    const heading = (/** @type {string} */ classes, /** @type {Node | string} */ text) => h(`th${classes}`, { scope: "col" }, text);
    this.element = h("section.card.stack.job-table", { "aria-label": "Jobs" },
      h("div.bar", {}, h("h2.push", {}, "Jobs"), this.#search, this.#state),
      h("table", {},
        h("thead", {}, h("tr", {},
          heading("", "Job"), heading(".state", "State"), heading(".done", "Progress"), heading(".queue", "Queue"),
          heading(".submitted", "Submitted"), heading(".duration", "Run time"),
          heading(".actions", h("span.unseen", {}, "Actions")))),
        this.#body),
      this.#nothing,
      this.#pager);
  }

  /** @param {AbortSignal} signal */
  start(signal) {
    this.#refreshNow = poll(() => this.#refresh(), 1000, signal);
  }

  /** @param {string[]} pages */
  #turnTo(pages) {
    this.#pages = pages;
    this.#nextPage = "";
    this.#refreshNow();
  }

  #request() {
    const search = this.#search.value.trim().toWellFormed();
    return { search, state: this.#state.value, pageSize: PAGE_SIZE, pageToken: this.#pages.at(-1) };
  }

  async #refresh() {
    const request = this.#request();
    const asked = JSON.stringify(request);
    /** @type {{jobs: any[], nextPageToken: string}} */
    const { jobs, nextPageToken } = await call("ListJobs", request);
    if (asked !== JSON.stringify(this.#request())) return;

    const busy = isInUse(this.#body) || performance.now() < this.#heldUntil || document.querySelector("dialog");
    const moved = jobs.map((job) => job.id).join() !== [...this.#rows.keys()].join();
    const held = busy && moved && asked === this.#shown && this.#rows.size > 0;
    if (held) await this.#updateInPlace(jobs);
    else {
      this.#replaceRows(jobs);
      this.#shown = asked;
      this.#nextPage = nextPageToken;
    }

    const everything = !request.search && this.#state.selectedIndex === 0 && !request.pageToken;
    this.onCounted(everything && this.#rows.size === 0);
    this.#nothing.hidden = this.#rows.size > 0;
    setText(this.#nothing, everything ? "Jobs will be listed here, newest first." : "No job matches.");
    this.#pager.hidden = this.#rows.size === 0 && !request.pageToken;
    setText(this.#status, `Page ${this.#pages.length}${held ? " · The list has changed, and will move when you leave it" : ""}`);
    // Not `disabled`, which would drop the focus of one who has just paged to the end.
    this.#newer.ariaDisabled = `${this.#pages.length === 1}`;
    this.#older.ariaDisabled = `${!this.#nextPage}`;
  }

  /** @param {any[]} jobs */
  #replaceRows(jobs) {
    const old = this.#rows;
    const onCancel = (/** @type {any} */ job) => offerToCancel(job).then(this.#refreshNow);
    this.#rows = new Map(jobs.map((job) => [job.id, old.get(job.id) ?? new JobRow(job, onCancel)]));
    for (const [id, row] of old) if (!this.#rows.has(id)) row.element.remove();
    [...this.#rows.values()].forEach((row, index) => {
      row.show(jobs[index]);
      const there = this.#body.children[index];
      if (there !== row.element) this.#body.insertBefore(row.element, there ?? null);
    });
  }

  /** Keeps the same rows current, also those that have left the page. @param {any[]} listed */
  async #updateInPlace(listed) {
    await Promise.all([...this.#rows].map(async ([jobId, row]) => {
      try {
        const known = listed.find((job) => job.id === jobId) ?? (isFinal(row.job) ? row.job : null);
        row.show(known ?? (await call("GetJob", { jobId })).job);
      } catch (error) {
        if (!(error instanceof ApiError && error.status === 404)) throw error;
      }
    }));
  }
}
