// The timeline's card: its buttons, plot, legend and tooltip.

import { download } from "./api.js";
import { button, h, setText } from "./dom.js";
import { ago, duration, plural } from "./format.js";
import { Legend } from "./legend.js";
import { Plot } from "./plot.js";
import { Recording } from "./recording.js";
import { theme } from "./theme.js";
import { keyHelp, TimelineInput, ZOOM_STEP } from "./timeline-input.js";
import { Tooltip } from "./tooltip.js";
import { Viewport } from "./viewport.js";

/** On arrival, work that ended longer ago than this, in seconds, is shown in place of the present. */
const STALE_SECONDS = 3;

export class Timeline {
  #byJob = false;
  #frame = 0;
  /** That of the recording when it was last shown. */
  #generation = 0;
  #legend = new Legend();
  #tooltip = new Tooltip();
  #summary = h("p.summary");
  #problem = h("p.problem", { role: "alert" });
  #hintText = h("span");
  #hintButton = this.#control("Show the last activity", () => {
    this.view.showLastActivity();
    this.plot.canvas.focus();
  });
  #hint = h("div.hint.bar", { hidden: "" }, this.#hintText, this.#hintButton);
  #live = this.#control("Live", () => (this.view.mode === "live" ? this.view.pan(0) : this.view.goLive()), { class: "live" });
  #stateColors = this.#control("By state", () => (this.#byJob = false));
  #jobColors = this.#control("By job", () => (this.#byJob = true));

  /** @param {import("./main.js").Server} server @param {string} [jobId] Shows that job's time, and dims others. */
  constructor(server, jobId = "") {
    this.server = server;
    this.recording = new Recording(jobId);
    const view = (this.view = new Viewport(this.recording));
    this.plot = new Plot(view);
    const overviewKeys = { l: () => view.goLive(), f: () => view.showLastActivity(), c: () => (this.#byJob = !this.#byJob) };
    this.input = new TimelineInput(this.plot, { a: () => view.showWhole(), ...(jobId ? {} : overviewKeys) }, () => this.#redraw());

    const zoom = h("div.joined.zoom", {},
      this.#control("−", () => view.zoom(ZOOM_STEP), { "aria-label": "Zoom out" }),
      this.#control("+", () => view.zoom(1 / ZOOM_STEP), { "aria-label": "Zoom in" }));
    const controls = jobId ? [zoom, this.#control("Whole job", () => view.showWhole())] : [
      h("div.joined", { role: "group", "aria-label": "Colour" }, this.#stateColors, this.#jobColors),
      zoom,
      h("div.joined", {}, this.#control("Last activity", () => view.showLastActivity()), this.#live),
    ];
    this.#legend.states.classList.add("push");
    this.element = h("section.card.stack.timeline", { "aria-label": "Timeline" },
      h("div.bar", {}, h("h2", {}, "Timeline"), this.#summary, ...controls),
      h("div.plot", {}, this.plot.canvas, this.#hint, h("div", { "aria-live": "polite" }, this.#tooltip.element)),
      this.#legend.jobs,
      h("div.bar", {}, this.#legend.states,
        button("Download trace", () => this.#downloadTrace(), { class: "quiet", title: "For Perfetto" })),
      this.#problem,
      keyHelp(Boolean(jobId)));
  }

  /** @param {AbortSignal} signal */
  start(signal) {
    const resizes = new ResizeObserver(() => this.#redraw());
    resizes.observe(this.plot.canvas);
    signal.addEventListener("abort", () => resizes.disconnect());
    theme.addEventListener("change", () => this.#redraw(), { signal });
  }

  /** Fetches what is new, and shows it. */
  async refresh() {
    const { recording, view } = this;
    if (this.server.maxSpans) await recording.fetch();
    if (recording.generation === this.#generation) view.update();
    else if (recording.jobId) view.showWhole();
    else {
      view.goLive();
      if (recording.lastWork() < recording.end - STALE_SECONDS) view.showLastActivity();
    }
    this.#generation = recording.generation;
    this.#redraw();
  }

  /** @param {string} label @param {() => void} action @param {Record<string, string>} [attributes] */
  #control(label, action, attributes) {
    return button(label, () => {
      action();
      this.#redraw();
    }, attributes);
  }

  #redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.element.isConnected) this.#draw();
    });
  }

  #draw() {
    const { plot, view, input, recording } = this;
    // Rows past the workers are for extra threads, and go when their work does.
    const used = recording.rows.findLastIndex((row) => row.jobs.some(Boolean)) + 1;
    const totals = plot.draw(Math.max(this.server.workers, used), this.#byJob, input.spot);
    plot.canvas.classList.toggle("over-job", input.jobId !== null);
    // Only what the keys reach is read aloud: under a resting pointer, spans change all the time.
    this.#tooltip.element.parentElement?.setAttribute("aria-live", input.cursor ? "polite" : "off");
    this.#tooltip.show(plot, input.spot);
    this.#legend.update(view, totals, this.#byJob);

    this.element.classList.toggle("by-job", this.#byJob);
    this.#stateColors.ariaPressed = `${!this.#byJob}`;
    this.#jobColors.ariaPressed = `${this.#byJob}`;
    this.#live.ariaPressed = `${view.mode === "live"}`;
    setText(this.#summary, view.seconds > 0 ? this.#describe(totals) : "");
    const hint = this.#explainEmptiness();
    this.#hint.hidden = !hint;
    setText(this.#hintText, hint);
    this.#hintButton.hidden = Boolean(recording.jobId) || recording.lastWork() === -Infinity;
  }

  /** @param {import("./raster.js").Totals} totals */
  #describe({ spans, cpu }) {
    const { view, recording } = this;
    const parts = [duration(view.seconds), plural(spans, "span"), `${(cpu / view.seconds).toFixed(1)} cores busy`];
    if (view.mode === "parked") parts.unshift(`Last activity, ${ago(recording.end - recording.lastWork())}`);
    return parts.join(" · ");
  }

  #explainEmptiness() {
    const { view, recording } = this;
    if (!this.server.maxSpans) return "This daemon does not record activity.";
    if (!this.#generation) return "Loading…";
    if (recording.jobId) return view.seconds > 0 ? "" : "No activity: the job has not run, or its spans are no longer kept.";
    const last = recording.lastWork();
    if (last === -Infinity) return "No work since the daemon started.";
    return last < view.start ? `The last work ended ${ago(recording.end - last)}.` : "";
  }

  async #downloadTrace() {
    const { jobId } = this.recording;
    setText(this.#problem, "");
    try {
      await download(jobId ? `trace.json?job=${encodeURIComponent(jobId)}` : "trace.json", `treadle-${jobId || "trace"}.json`);
    } catch (error) {
      setText(this.#problem, `No trace: ${/** @type {Error} */ (error).message}`);
    }
  }
}
