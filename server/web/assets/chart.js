// A small chart of the daemon's load, with a point for each second.

import { freshContext, h, setText } from "./dom.js";
import { clock, epoch, NONE } from "./format.js";
import { CANVAS_FONT, color, theme } from "./theme.js";
import { roundStep, timeTicks } from "./ticks.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} color In theme.css.
 * @property {keyof DASHES} line
 * @property {(point: any) => number | null} value Of a LoadPoint. Null leaves a gap.
 */

const DASHES = { solid: [], dashed: [5, 3], dotted: [1.5, 2.5] };
const LEFT = 46, TOP = 8, BOTTOM = 20;
const SHORTEST_SECONDS = 30;

export class Chart {
  /** @type {any[]} */
  #points = [];
  /** The point being read, in seconds before the last. @type {number | null} */
  #back = null;
  #when = h("span.muted");

  /**
   * @param {string} title
   * @param {string} unit
   * @param {Series[]} series
   * @param {(value: number) => string} format
   * @param {"linear" | "log"} scale
   */
  constructor(title, unit, series, format, scale) {
    this.unit = unit;
    this.series = series;
    this.format = format;
    this.scale = scale;
    this.values = series.map(() => h("span.muted"));
    /** @type {HTMLCanvasElement} */
    this.canvas = h("canvas", {
      tabindex: "0",
      role: "application",
      "aria-label": `${title}. The left and right arrows read each second.`,
      onpointermove: (/** @type {PointerEvent} */ event) =>
        this.#read(((this.canvas.clientWidth - event.offsetX) / (this.canvas.clientWidth - LEFT)) * this.#seconds),
      onpointerleave: () => this.#read(null),
      onblur: () => this.#read(null),
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        const by = { ArrowLeft: 1, ArrowRight: -1 }[event.key];
        if (!by || event.altKey || event.metaKey) return;
        event.preventDefault();
        this.#read(this.#back === null ? 0 : this.#back + by * (event.shiftKey ? 10 : 1));
      },
    });
    this.legend = h("ul.legend", {}, ...series.map((each, index) => {
      const stroke = h(`span.stroke.${each.line}`);
      stroke.style.color = `var(--${each.color})`;
      return h("li", {}, stroke, each.name, this.values[index]);
    }));
    this.element = h("section.card.stack.chart", { "aria-label": title },
      h("div.bar", {}, h("h2.push", {}, title), this.#when), this.canvas, this.legend);
  }

  /** @param {AbortSignal} signal */
  start(signal) {
    const resizes = new ResizeObserver(() => this.#draw());
    resizes.observe(this.canvas);
    signal.addEventListener("abort", () => resizes.disconnect());
    theme.addEventListener("change", () => this.#draw(), { signal });
  }

  /** @param {any[]} points LoadPoints, oldest first. */
  show(points) {
    this.#points = points;
    this.#draw();
  }

  get #seconds() {
    return Math.max(SHORTEST_SECONDS, this.#points.length - 1);
  }

  /** @param {number | null} back */
  #read(back) {
    this.#back = back === null ? null : Math.max(0, Math.min(Math.round(back), this.#points.length - 1));
    this.#draw();
  }

  /** @param {number[]} values @returns {{ticks: number[], share: (value: number) => number}} */
  #axis(values) {
    if (this.scale === "linear") {
      const step = roundStep(Math.max(2, ...values) / 3);
      const steps = Math.ceil(Math.max(2, ...values) / step);
      return { ticks: Array.from({ length: steps + 1 }, (_, n) => n * step), share: (value) => value / (steps * step) };
    }
    const powers = (values.length ? values : [0.01, 1]).map(Math.log10);
    const low = Math.floor(Math.min(...powers));
    const range = Math.max(1, Math.ceil(Math.max(...powers)) - low);
    const stride = Math.ceil(range / 4);
    const steps = Math.ceil(range / stride);
    return {
      ticks: Array.from({ length: steps + 1 }, (_, n) => 10 ** (low + n * stride)),
      share: (value) => (Math.log10(value) - low) / (steps * stride),
    };
  }

  #draw() {
    const context = freshContext(this.canvas);
    const points = this.#points;
    const right = this.canvas.clientWidth - 3;
    const floor = this.canvas.clientHeight - BOTTOM;
    const columns = this.series.map((series) => points.map(series.value));
    const { ticks, share } = this.#axis(columns.flat().filter((value) => value !== null));
    const x = (/** @type {number} */ index) => right - ((points.length - 1 - index) / this.#seconds) * (right - LEFT);
    const y = (/** @type {number} */ value) => Math.round(floor - share(value) * (floor - TOP)) + 0.5;

    context.font = CANVAS_FONT;
    context.textBaseline = "middle";
    context.textAlign = "right";
    for (const tick of ticks) {
      context.fillStyle = color("line");
      context.fillRect(LEFT, y(tick) - 0.5, right - LEFT, 1);
      context.fillStyle = color("muted");
      context.fillText(this.format(tick), LEFT - 7, y(tick), LEFT - 7);
    }
    if (points.length) {
      const end = epoch(points.at(-1).time);
      context.textAlign = "center";
      for (const time of timeTicks(end - this.#seconds, end, (right - LEFT) / 70).times) {
        const at = x(points.length - 1 - (end - time));
        if (at < right - 22) context.fillText(clock(time), at, floor + 13);
      }
    }
    // The first series ends up on top.
    for (let index = columns.length - 1; index >= 0; index--) {
      const dots = columns[index].map((value, at) => (value === null ? null : [x(at), y(value)]));
      drawLine(context, this.series[index], dots, index === 0 && this.scale === "linear" ? floor : null);
    }

    const index = points.length - 1 - (this.#back ?? 0);
    const reading = this.#back !== null && index >= 0;
    if (reading) {
      context.fillStyle = color("muted");
      context.fillRect(Math.round(x(index)), TOP, 1, floor - TOP);
    }
    this.legend.ariaLive = reading ? "polite" : "off";
    setText(this.#when, reading ? clock(epoch(points[index].time)) : this.unit);
    columns.forEach((column, which) => {
      const value = column[index] ?? null;
      setText(this.values[which], !reading ? "" : value === null ? NONE : this.format(value));
    });
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Series} series
 * @param {(number[] | null)[]} dots
 * @param {number | null} floor Shades the area down to there.
 */
function drawLine(context, series, dots, floor) {
  const line = new Path2D();
  const lone = new Path2D();
  dots.forEach((dot, index) => {
    if (!dot) return;
    const [x, y] = dot;
    if (dots[index - 1]) line.lineTo(x, y);
    else line.moveTo(x, y);
    if (!dots[index - 1] && !dots[index + 1]) lone.roundRect(x - 2, y - 2, 4, 4, 2);
  });
  const [first, last] = [dots[0], dots.at(-1)];
  if (floor !== null && first && last) {
    const area = new Path2D(line);
    area.lineTo(last[0], floor);
    area.lineTo(first[0], floor);
    context.fillStyle = color(series.color, 0.12);
    context.fill(area);
  }
  context.fillStyle = context.strokeStyle = color(series.color);
  context.lineWidth = 1.5;
  context.lineJoin = "round";
  context.setLineDash(DASHES[series.line]);
  context.stroke(line);
  context.fill(lone);
}
