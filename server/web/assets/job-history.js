// A job's facts, its attempts, and its failure.

import { h, setChildren, setText } from "./dom.js";
import { capitalized, clock, count, dateAndTime, duration, enumWord, epoch } from "./format.js";
import { stateOf } from "./job-status.js";

/** @type {Record<string, string>} */
const KINDS = { JOB_KIND_CALL: "Call", JOB_KIND_MAP: "Map", JOB_KIND_MAP_REDUCE: "MapReduce", JOB_KIND_LANE: "Lane" };

/** @param {any} failure */
function headline(failure) {
  if (failure.typeName) return failure.typeName;
  const blameless = (failure.kind ?? "FAILURE_KIND_UNSPECIFIED") === "FAILURE_KIND_UNSPECIFIED";
  return blameless ? "Interrupted" : capitalized(enumWord(failure.kind, "FAILURE_KIND_"));
}

export class FailureCard {
  #title = h("h2");
  #item = h("span.muted");
  #message = h("p");
  #traceback = h("pre", { tabindex: "0", "aria-label": "Traceback" });
  element = h("section.card.stack.failure", { "aria-label": "Failure", hidden: "" },
    h("div.bar", {}, this.#title, this.#item), this.#message, this.#traceback);

  /** @param {any} job */
  show(job) {
    const { failure } = job;
    this.element.hidden = stateOf(job) !== "failed" || !failure;
    if (this.element.hidden) return;
    setText(this.#title, headline(failure));
    setText(this.#item, failure.itemIndex === undefined ? "" : `at item ${count(failure.itemIndex)}`);
    setText(this.#message, failure.message);
    setText(this.#traceback, failure.traceback);
    this.#message.hidden = !failure.message;
    this.#traceback.hidden = !failure.traceback;
  }
}

export class JobHistory {
  #facts = h("dl.facts");
  #attempts = h("ol.attempts");
  #attemptsShown = "";
  element = h("div.columns", {},
    h("section.card.stack", { "aria-label": "Details" }, h("h2", {}, "Details"), this.#facts),
    h("section.card.stack", { "aria-label": "Attempts" }, h("h2", {}, "Attempts"), this.#attempts));

  /** @param {any} job @param {any[]} earlier Attempts. */
  show(job, earlier) {
    const when = (/** @type {string} */ time) => time && dateAndTime(epoch(time));
    const facts = [
      ["Id", h("code", {}, job.id)],
      ["Kind", KINDS[job.kind]],
      ["Runtime", job.runtime && `${job.runtime} (${job.runtimeReason})`],
      ["Queue", job.queue],
      ["Priority", `${job.priority}`],
      ["Meta", job.metaJson && h("code", {}, job.metaJson)],
      ["Submitted", when(job.submitTime)],
      ["Finished", when(job.finishTime)],
    ];
    setChildren(this.#facts, facts.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])));

    // An opened traceback differs from a fresh one, so the elements cannot be what is compared.
    const attempts = `${job.state} ${job.attempts} ${earlier.length}`;
    if (attempts === this.#attemptsShown) return;
    this.#attemptsShown = attempts;
    const items = earlier.map(earlierAttempt);
    if (job.attempts > (earlier.at(-1)?.number ?? 0)) {
      const outcome = capitalized(stateOf(job));
      items.push(h("li", {}, h("span.muted", {}, `${job.attempts}`), h("strong", {}, outcome),
        h("span.muted", {}, job.finishTime ? `ended ${clock(epoch(job.finishTime))}` : "")));
    }
    this.#attempts.replaceChildren(...(items.length ? items : [h("li.muted.none", {}, "The job has not started.")]));
  }
}

/** @param {any} attempt */
function earlierAttempt({ number, startTime, endTime, failure = {} }) {
  const took = startTime && endTime ? `${duration(epoch(endTime) - epoch(startTime))}, ` : "";
  const traceback = h("details", {}, h("summary", {}, "Traceback"), h("pre", { tabindex: "0" }, failure.traceback));
  return h("li", {},
    h("span.muted", {}, `${number}`),
    h("span.outcome", {}, h("strong", {}, headline(failure)), failure.message ? `: ${failure.message}` : ""),
    h("span.muted", {}, endTime ? `${took}ended ${clock(epoch(endTime))}` : ""),
    ...(failure.traceback ? [traceback] : []));
}
