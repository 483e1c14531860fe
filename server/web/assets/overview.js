// The first page: headline figures, the timeline, the load and the jobs.

import { call } from "./api.js";
import { Chart } from "./chart.js";
import { h } from "./dom.js";
import { Figures } from "./figures.js";
import { ago, count, duration, NONE, plural, rounded } from "./format.js";
import { JobTable } from "./job-table.js";
import { poll } from "./poll.js";
import { Timeline } from "./timeline.js";

const CORES_SECONDS = 3;
const THROUGHPUT_SECONDS = 10;

const FIRST_JOB = `import treadle

client = treadle.connect("unix:DATA_DIR/treadle.sock")
job = client.map(lambda n: sum(i * i for i in range(n)), [10**6] * 200)
print(job.result(progress=True)[0])`;

function loadCharts() {
  const latency = (/** @type {string} */ field) => (/** @type {any} */ point) => point[field] || null;
  return [
    new Chart("Throughput", "jobs a second", [
      { name: "Finished", color: "running", line: "solid", value: (point) => point.finished },
      { name: "Failed", color: "blocked", line: "dashed", value: (point) => point.failed },
    ], count, "linear"),
    new Chart("Latency", "submission to outcome", [
      { name: "p50", color: "running", line: "solid", value: latency("p50Seconds") },
      { name: "p95", color: "job-1", line: "dashed", value: latency("p95Seconds") },
      { name: "p99", color: "job-3", line: "dotted", value: latency("p99Seconds") },
    ], duration, "log"),
    new Chart("Queue depth", "jobs", [
      { name: "Queued", color: "running", line: "solid", value: (point) => point.queued },
      { name: "Running", color: "job-2", line: "dashed", value: (point) => point.running },
    ], count, "linear"),
  ];
}

export class Overview {
  #figures = new Figures(["Cores busy", "Throughput", "Latency", "Jobs", "GIL"]);
  #charts = loadCharts();
  #welcome = h("section.card.columns.welcome", { hidden: "" },
    h("div.stack", {},
      h("h2", {}, "No jobs yet"),
      h("p.muted", {},
        "Submit one from Python, and watch each worker's time appear below. Connect to the address that the daemon printed after ",
        h("code", {}, "listening on"), ", or use the client that ", h("code", {}, "treadle.local()"), " gave you.")),
    h("pre", { tabindex: "0" }, FIRST_JOB));

  /** @param {import("./main.js").Server} server */
  constructor(server) {
    this.server = server;
    this.timeline = new Timeline(server);
    this.table = new JobTable((none) => (this.#welcome.hidden = !none));
    this.element = h("div.stack", {},
      h("h1.unseen", { tabindex: "-1" }, "Overview"),
      this.#welcome,
      this.#figures.element,
      this.timeline.element,
      h("div.columns", {}, ...this.#charts.map((chart) => chart.element)),
      this.table.element);
  }

  /** @param {AbortSignal} signal */
  start(signal) {
    for (const part of [this.timeline, this.table, ...this.#charts]) part.start(signal);
    poll(() => this.#refreshActivity(), 250, signal);
    poll(() => this.#refreshLoad(), 1000, signal);
  }

  async #refreshActivity() {
    await this.timeline.refresh();
    const { workers, maxSpans } = this.server;
    const gil = this.server.gil || this.timeline.recording.sawGil(CORES_SECONDS);
    const busy = maxSpans ? this.timeline.recording.coresBusy(CORES_SECONDS).toFixed(1) : NONE;
    const note = maxSpans ? `CPU time, last ${CORES_SECONDS} s` : "Activity is not recorded";
    this.#figures.set("Cores busy", busy, `of ${plural(workers, "worker")}`, note);
    this.#figures.set("GIL", gil ? "On" : "Off", "", gil ? "One thread runs Python at a time" : "Threads run in parallel");
  }

  async #refreshLoad() {
    /** @type {{points: any[], queued: number, running: number}} */
    const { points, queued, running } = await call("GetLoad");
    for (const chart of this.#charts) chart.show(points);

    const recent = points.slice(-THROUGHPUT_SECONDS);
    const total = (/** @type {string} */ field) => recent.reduce((sum, point) => sum + point[field], 0);
    const failed = total("failed") ? `, ${count(total("failed"))} failed` : "";
    this.#figures.set("Throughput", rounded(total("finished") / (recent.length || 1)), "jobs/s", `Last ${THROUGHPUT_SECONDS} s${failed}`);

    // Percentiles of several seconds cannot be combined, so these are of the last that has any.
    const last = points.findLastIndex((point) => point.finished);
    if (last < 0) this.#figures.set("Latency", NONE, "", "No job has finished lately");
    else {
      const { p50Seconds, p99Seconds } = points[last];
      this.#figures.set("Latency", duration(p50Seconds), "p50", `p99 ${duration(p99Seconds)}, ${ago(points.length - 1 - last)}`);
    }
    this.#figures.set("Jobs", count(running), "running", `${count(queued)} queued`);
  }
}
