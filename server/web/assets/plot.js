// The timeline's canvas: where things are on it, and the axis and labels around the spans.

import { freshContext, h } from "./dom.js";
import { clock, duration } from "./format.js";
import { Raster } from "./raster.js";
import { CANVAS_FONT, color } from "./theme.js";
import { timeTicks } from "./ticks.js";

/** @typedef {{worker: number, time: number}} Spot */

const AXIS_HEIGHT = 22;
/** A run of one job is found by a sample every few pixels, and survives a few that miss it. */
const SAMPLE_PIXELS = 3, MOST_MISSES = 2;

export class Plot {
  /** @type {HTMLCanvasElement} */
  canvas = h("canvas", {
    tabindex: "0",
    role: "application",
    "aria-label": "Timeline of the workers",
    "aria-describedby": "timeline-keys",
  });
  rows = 0;
  /** The spans' area, in CSS pixels. */
  left = 0;
  width = 1;
  #pitch = 1;
  #thickness = 1;
  #raster = new Raster();

  /** @param {import("./viewport.js").Viewport} view */
  constructor(view) {
    this.view = view;
  }

  /** @param {number} time */
  x(time) {
    return this.left + ((time - this.view.start) / this.view.seconds) * this.width;
  }

  /** The top of a worker's row. @param {number} worker */
  y(worker) {
    return AXIS_HEIGHT + worker * this.#pitch;
  }

  /** @param {number} x */
  timeAt(x) {
    return this.view.start + ((x - this.left) / this.width) * this.view.seconds;
  }

  /** @param {number} x @param {number} y @returns {Spot | null} */
  spotAt(x, y) {
    const worker = Math.floor((y - AXIS_HEIGHT) / this.#pitch);
    const inside = worker >= 0 && worker < this.rows && x >= this.left && x <= this.left + this.width;
    return inside ? { worker, time: this.timeAt(x) } : null;
  }

  /**
   * @param {number} rows
   * @param {boolean} byJob
   * @param {Spot | null} marked Its span gets an outline.
   */
  draw(rows, byJob, marked) {
    const scale = devicePixelRatio;
    const roomy = Math.max(5, Math.min(40, Math.floor(Math.max(224 / rows, Math.min(20, 512 / rows)))));
    const pitch = Math.round(roomy * scale);
    const thickness = pitch - Math.max(1, Math.round((roomy >= 20 ? 4 : roomy >= 12 ? 2 : 1) * scale));
    const left = Math.round((this.canvas.clientWidth < 560 ? 24 : 64) * scale);
    const width = Math.max(1, Math.round(this.canvas.clientWidth * scale) - left);
    this.rows = rows;
    this.left = left / scale;
    this.width = width / scale;
    this.#pitch = pitch / scale;
    this.#thickness = thickness / scale;
    this.canvas.style.height = `${Math.ceil(this.y(rows))}px`;

    const context = freshContext(this.canvas);
    const totals = this.#raster.paint(this.view, { width, rows, pitch, thickness }, byJob);
    context.putImageData(this.#raster.image, left, Math.round(AXIS_HEIGHT * scale));
    context.font = CANVAS_FONT;
    context.textBaseline = "middle";
    this.#drawWorkers(context);
    if (this.view.seconds > 0) {
      this.#drawAxis(context);
      if (this.#thickness >= 16 && !this.view.recording.jobId) this.#drawJobNames(context);
      if (marked) this.#drawOutline(context, marked);
    }
    return totals;
  }

  /** @param {CanvasRenderingContext2D} context */
  #drawWorkers(context) {
    const every = 2 ** Math.max(0, Math.ceil(Math.log2(18 / this.#pitch)));
    context.fillStyle = color("muted");
    for (let worker = 0; worker < this.rows; worker += every) {
      const label = this.left > 40 ? `Worker ${worker}` : `${worker}`;
      context.fillText(label, 0, this.y(worker) + this.#thickness / 2 + 0.5, this.left - 6);
    }
  }

  /** The time of day or, for one job, the time since it started. @param {CanvasRenderingContext2D} context */
  #drawAxis(context) {
    const { start, end, recording } = this.view;
    const zone = new Date(recording.origin * 1000).getTimezoneOffset() * 60;
    const shift = recording.jobId ? -recording.start : recording.origin - zone;
    const { times, step, decimals } = timeTicks(start + shift, end + shift, this.width / 100);
    for (const time of times) {
      const x = Math.round(this.x(time - shift));
      let label;
      if (recording.jobId) {
        if (step >= 60) label = duration(time);
        else if (end + shift < 1) label = `${(time * 1000).toFixed(Math.max(0, decimals - 3))} ms`;
        else label = `${time.toFixed(decimals)} s`;
      } else if (step >= 21600) {
        const day = new Date((time + zone) * 1000).toLocaleDateString("en-US", { month: "short", day: "numeric" });
        label = `${day}, ${clock(time + zone).slice(0, 5)}`;
      } else {
        label = clock(time + zone, decimals);
      }
      context.fillStyle = color("edge");
      context.fillRect(x, 3, 1, AXIS_HEIGHT - 6);
      context.fillStyle = color("muted");
      if (x + 5 + context.measureText(label).width < this.left + this.width) context.fillText(label, x + 5, 9);
    }
  }

  /** Names each wide enough run of one job, so that colour is not all that tells jobs apart. @param {CanvasRenderingContext2D} context */
  #drawJobNames(context) {
    const right = this.left + this.width;
    /** @type {{job: unknown, from: number, to: number}[]} */
    let named = [];
    this.view.recording.rows.slice(0, this.rows).forEach((row, worker) => {
      const above = named;
      named = [];
      const jobAt = (/** @type {number} */ x) => row.jobs[row.at(this.timeAt(x))];
      for (let from = this.left + 1; from < right; from += SAMPLE_PIXELS) {
        const job = jobAt(from);
        if (!job?.name) continue;
        let to = from;
        for (let x = from; x < right && x - to <= (MOST_MISSES + 1) * SAMPLE_PIXELS; x += SAMPLE_PIXELS) {
          if (jobAt(x) === job) to = x;
        }
        if (to - from > 40) {
          const start = Math.max(from - SAMPLE_PIXELS, this.x(row.starts[row.at(this.timeAt(from))]), this.left);
          // One name serves a block of rows.
          const continued = above.some((run) => run.job === job && run.from < to && from < run.to);
          if (continued || this.#drawName(context, job.name, Math.round(start) + 4, to, worker)) named.push({ job, from, to });
        }
        from = to;
      }
    });
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {string} name
   * @param {number} x
   * @param {number} limit
   * @param {number} worker
   * @returns {boolean} Whether it fitted.
   */
  #drawName(context, name, x, limit, worker) {
    const text = name.length > 28 ? `${name.slice(0, 27)}…` : name;
    const width = context.measureText(text).width + 10;
    if (x + width > limit) return false;
    const top = Math.round(this.y(worker) + Math.min(4, this.#thickness / 2 - 7));
    context.fillStyle = color("card", 0.92);
    context.beginPath();
    context.roundRect(x, top, width, 14, 3);
    context.fill();
    context.fillStyle = color("text");
    context.fillText(text, x + 5, top + 7.5);
    return true;
  }

  /** @param {CanvasRenderingContext2D} context @param {Spot} spot */
  #drawOutline(context, { worker, time }) {
    const row = this.view.recording.rows[worker];
    const index = row?.at(time) ?? -1;
    if (index < 0) return;
    const from = Math.round(Math.max(this.x(row.starts[index]), this.left));
    const to = Math.round(Math.min(this.x(row.ends[index]), this.left + this.width - 1));
    context.strokeStyle = color("text");
    context.lineWidth = 2;
    context.strokeRect(from, this.y(worker), Math.max(to - from, 1), this.#thickness);
  }
}
