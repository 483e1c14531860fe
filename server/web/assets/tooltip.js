// Describes the span under the pointer, or the one that the keys have reached.

import { h, setChildren } from "./dom.js";
import { clock, count, duration, percent } from "./format.js";
import { BLOCKED, IO_WAIT, RUNNING, WAITING } from "./row.js";

/** @type {Record<number, [string, string]>} The class in theme.css, and the name. */
const STATES = {
  [RUNNING]: ["running", "Running"],
  [WAITING]: ["waiting", "No work"],
  [BLOCKED]: ["blocked", "Blocked"],
  [IO_WAIT]: ["io", "I/O wait"],
};
// By their numbers in activity.proto.
const CAUSES = ["", " on a lock", " on the GIL", " by a collection pause", ": sleeping", ": reading or writing"];
const PHASES = ["", "Load", "Map", "Merge", "Reduce", "Encode"];

export class Tooltip {
  /** @type {HTMLElement} */
  element = h("div.tooltip", { role: "tooltip", hidden: "" });

  /** @param {import("./plot.js").Plot} plot @param {import("./plot.js").Spot | null} spot */
  show(plot, spot) {
    const { recording } = plot.view;
    const row = spot && recording.rows[spot.worker];
    const i = row ? row.at(spot.time) : -1;
    this.element.hidden = i < 0;
    if (!row || i < 0) return;

    const seconds = row.ends[i] - row.starts[i];
    const job = row.jobs[i];
    const [ink, state] = STATES[row.states[i]];
    const facts = [
      ["Worker", `${spot.worker}`],
      ["Job", job ? job.name || job.id || "Expired" : ""],
      ["Phase", PHASES[row.phases[i]]],
      ["Started", clock(recording.origin + row.starts[i], 3)],
      ["Duration", duration(seconds) + (i >= row.settled && row.ends[i] >= recording.end ? " so far" : "")],
      ["CPU", job ? `${percent(row.cpu[i] / seconds)} of a core` : ""],
    ];
    const pixel = plot.view.seconds / plot.width;
    const crowd = row.firstAfter(spot.time + pixel / 2) - row.firstAfter(spot.time - pixel / 2) + 1;
    setChildren(this.element, [
      h("div.bar", {}, h(`span.swatch.ink.${ink}`), h("strong", {}, state + (CAUSES[row.causes[i]] ?? ""))),
      h("dl", {}, ...facts.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : []))),
      ...(crowd > 2 ? [h("p", {}, `One of ${count(crowd)} spans in this pixel. Zoom in to tell them apart.`)] : []),
    ]);
    this.#place(plot, spot);
  }

  /** Below the row, or above it if the window ends first. @param {import("./plot.js").Plot} plot @param {import("./plot.js").Spot} spot */
  #place(plot, { worker, time }) {
    const { offsetWidth, offsetHeight } = this.element;
    const x = Math.max(0, Math.min(plot.x(time) - offsetWidth / 2, plot.left + plot.width - offsetWidth));
    const below = plot.y(worker + 1) + 6;
    const fits = plot.canvas.getBoundingClientRect().top + below + offsetHeight < innerHeight;
    const y = fits ? below : plot.y(worker) - offsetHeight - 8;
    this.element.style.translate = `${Math.round(x)}px ${Math.round(y)}px`;
  }
}
