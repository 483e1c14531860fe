// Where a job's time went, and why it did not use more cores.

import { h, setChildren, setText } from "./dom.js";
import { capitalized, duration, enumWord } from "./format.js";
import { legendItem } from "./legend.js";

const PHASES = ["PHASE_LOAD", "PHASE_MAP", "PHASE_MERGE", "PHASE_REDUCE", "PHASE_ENCODE"];
/** The state, its class in theme.css, and its name. */
const STATES = [
  ["WORKER_STATE_RUNNING", "running", "Running, or waiting for a core"],
  ["WORKER_STATE_BLOCKED", "blocked", "Blocked"],
  ["WORKER_STATE_IO_WAIT", "io", "I/O wait"],
];
/** @type {Record<string, string>} */
const TITLES = {
  KIND_GIL: "The GIL is on",
  KIND_LOCK_CONTENTION: "Lock contention",
  KIND_COLLECTION_PAUSES: "Collection pauses",
  KIND_STRAGGLER: "A straggler",
  KIND_IO_WAIT: "Waiting, not computing",
  KIND_TOO_FEW_CORES: "Too few cores",
  KIND_TOO_FEW_ITEMS: "Too few items",
  KIND_RETRIES: "Waiting for retries",
  KIND_SHARED_WORKERS: "Workers shared with other jobs",
};

/** @param {any[]} shares @param {string} field @param {string} value */
const having = (shares, field, value) => shares.filter((share) => share[field] === value);
/** @param {any[]} shares @returns {number} */
const secondsOf = (shares) => shares.reduce((sum, share) => sum + share.seconds, 0);

export class JobProfile {
  #diagnoses = h("ul.diagnoses");
  #verdict = h("p.muted");
  #phases = h("ul.shares");
  #legend = h("ul.legend");
  #partial = h("p.muted", { hidden: "" }, "The job's earliest spans may have been dropped, and are then not counted.");
  element = h("div.columns", { hidden: "" },
    h("section.card.stack", { "aria-label": "Diagnosis" }, h("h2", {}, "Diagnosis"), this.#diagnoses, this.#verdict),
    h("section.card.stack", { "aria-label": "Time by phase" },
      h("h2", {}, "Workers' time by phase"), this.#phases, this.#legend, this.#partial));

  /** @param {any} profile A Profile, or undefined. @param {boolean} isCall */
  show(profile, isCall) {
    this.element.hidden = !profile;
    if (!profile) return;
    /** @type {{shares: any[], diagnoses: any[]}} */
    const { shares, diagnoses } = profile;

    this.#diagnoses.hidden = diagnoses.length === 0;
    setChildren(this.#diagnoses, diagnoses.map(({ kind, finding, advice }) =>
      h("li.callout", {}, h("h3", {}, TITLES[kind] ?? "Finding"), h("p", {}, finding), h("p.muted", {}, advice))));
    this.#verdict.hidden = diagnoses.length > 0;
    setText(this.#verdict, `Nothing stands out as holding this job back.${isCall ? " A call runs on one worker; a map uses them all." : ""}`);

    const longest = Math.max(...PHASES.map((phase) => secondsOf(having(shares, "phase", phase))));
    setChildren(this.#phases, PHASES.flatMap((phase) => {
      const own = having(shares, "phase", phase);
      return secondsOf(own) > 0 ? [phaseBar(phase, own, longest)] : [];
    }));
    setChildren(this.#legend, STATES.map(([state, ink, name]) =>
      legendItem(ink, name, duration(secondsOf(having(shares, "state", state))))));
    this.#partial.hidden = !profile.partial;
  }
}

/** @param {string} phase @param {any[]} shares @param {number} longest The seconds of a full bar. */
function phaseBar(phase, shares, longest) {
  const bar = h("div.parts", { role: "img" });
  const labels = [];
  for (const [state, ink, name] of STATES) {
    const seconds = secondsOf(having(shares, "state", state));
    if (!seconds) continue;
    labels.push(`${name} ${duration(seconds)}`);
    const part = bar.appendChild(h(`span.ink.${ink}`, { title: labels.at(-1) }));
    part.style.width = `${(seconds / secondsOf(shares)) * 100}%`;
  }
  bar.ariaLabel = labels.join(", ");
  bar.style.width = `${(secondsOf(shares) / longest) * 100}%`;
  return h("li", {}, h("span", {}, capitalized(enumWord(phase, "PHASE_"))), bar, h("span", {}, duration(secondsOf(shares))));
}
