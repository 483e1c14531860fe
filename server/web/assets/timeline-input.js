// The pointer and the keys, on the timeline's canvas.

import { h } from "./dom.js";
import { jobLink } from "./job-status.js";

/** @typedef {import("./plot.js").Spot} Spot */

export const ZOOM_STEP = 2;
const DRAG_THRESHOLD = 4;

/** @param {boolean} ofOneJob @returns {HTMLElement} */
export function keyHelp(ofOneJob) {
  const keys = [
    ["← →", "pan"], ["+ −", "zoom"], ["↑ ↓", "worker"], [", .", "span"], ["Enter", "open job"], ["A", "all"],
    ...(ofOneJob ? [] : [["L", "live"], ["F", "last activity"], ["C", "colour"]]),
  ];
  return h("p.keys", { id: "timeline-keys" }, ...keys.map(([names, action]) =>
    h("span", {}, ...names.split(" ").map((name) => h("kbd", {}, name)), ` ${action} `)));
}

export class TimelineInput {
  /** @type {{x: number, y: number} | null} */
  #pointer = null;
  /** Where the keys have got to. @type {Spot | null} */
  cursor = null;
  /** @type {{x: number, moved: boolean} | null} */
  #drag = null;

  /**
   * @param {import("./plot.js").Plot} plot
   * @param {Record<string, () => void>} shortcuts Further keys, in lower case.
   * @param {() => void} onChange
   */
  constructor(plot, shortcuts, onChange) {
    this.plot = plot;
    this.view = plot.view;
    /** @param {string} type @param {(event: any) => void} handler */
    const on = (type, handler) => plot.canvas.addEventListener(type, (event) => {
      handler(event);
      plot.canvas.classList.toggle("dragging", Boolean(this.#drag?.moved));
      onChange();
    }, { passive: false });

    on("wheel", (event) => this.#onWheel(event));
    on("pointerdown", (event) => this.#onPress(event));
    on("pointermove", (event) => this.#onMove(event));
    on("pointerup", (event) => this.#onRelease(event));
    on("pointercancel", () => (this.#drag = this.#pointer = null));
    on("pointerleave", (event) => event.pointerType === "touch" || (this.#pointer = null));
    on("blur", () => (this.cursor = this.#pointer = null));
    on("keydown", (event) => this.#onKey(event, shortcuts));
  }

  /** What the user is pointing at, by either means. @returns {Spot | null} */
  get spot() {
    const { cursor, view } = this;
    if (cursor) return cursor.time >= view.start && cursor.time <= view.end ? cursor : null;
    return this.#pointer && !this.#drag?.moved ? this.plot.spotAt(this.#pointer.x, this.#pointer.y) : null;
  }

  /** The job there, if it has a page other than this one. */
  get jobId() {
    const { spot, view: { recording } } = this;
    const row = spot && recording.rows[spot.worker];
    const id = row?.jobs[row.at(spot?.time ?? 0)]?.id;
    return id && id !== recording.jobId ? id : null;
  }

  #open() {
    if (this.jobId) location.hash = jobLink(this.jobId);
    this.cursor = this.#pointer = null;
  }

  /** @param {WheelEvent} event */
  #onWheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.view.pan((((event.deltaX || event.deltaY) * unit) / this.plot.width) * this.view.seconds);
    } else {
      // A touchpad's pinch comes as small steps with the control key.
      const rate = event.ctrlKey ? 0.01 : 0.003;
      this.view.zoom(Math.exp(event.deltaY * unit * rate), this.plot.timeAt(Math.max(event.offsetX, this.plot.left)));
    }
  }

  /** @param {PointerEvent} event */
  #onPress(event) {
    if (event.button !== 0 || !event.isPrimary) return;
    this.plot.canvas.setPointerCapture(event.pointerId);
    this.#drag = { x: event.offsetX, moved: false };
  }

  /** @param {PointerEvent} event */
  #onMove(event) {
    if (!event.isPrimary) return;
    this.cursor = null;
    if (event.pointerType !== "touch") this.#pointer = { x: event.offsetX, y: event.offsetY };
    const drag = this.#drag;
    if (drag && (drag.moved || Math.abs(event.offsetX - drag.x) >= DRAG_THRESHOLD)) {
      this.view.pan(((drag.x - event.offsetX) / this.plot.width) * this.view.seconds);
      this.#drag = { x: event.offsetX, moved: true };
    }
  }

  /** @param {PointerEvent} event */
  #onRelease(event) {
    const clicked = this.#drag && !this.#drag.moved;
    this.#drag = null;
    if (!clicked) return;
    const before = this.jobId;
    this.cursor = null;
    this.#pointer = { x: event.offsetX, y: event.offsetY };
    // A finger cannot hover, so its first tap only shows the tooltip.
    if (event.pointerType !== "touch" || before === this.jobId && before) this.#open();
  }

  /** @param {KeyboardEvent} event @param {Record<string, () => void>} shortcuts */
  #onKey(event, shortcuts) {
    const { view } = this;
    const zoomIn = () => view.zoom(1 / ZOOM_STEP, this.cursor?.time);
    /** @type {Record<string, () => void>} */
    const actions = {
      arrowleft: () => this.#pan(-0.2),
      arrowright: () => this.#pan(0.2),
      arrowup: () => this.#stepWorker(-1),
      arrowdown: () => this.#stepWorker(1),
      ",": () => this.#stepSpan(-1),
      ".": () => this.#stepSpan(1),
      "+": zoomIn,
      "=": zoomIn,
      "-": () => view.zoom(ZOOM_STEP, this.cursor?.time),
      enter: () => this.#open(),
      escape: () => (this.cursor = this.#pointer = null),
      ...shortcuts,
    };
    const action = actions[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  /** @param {number} share Of the view. The cursor keeps its place on the screen. */
  #pan(share) {
    const before = this.view.start;
    this.view.pan(share * this.view.seconds);
    if (this.cursor) this.cursor.time += this.view.start - before;
  }

  /** Puts the cursor in the middle of the view unless it is in sight, and says whether it was. */
  #ensureCursor() {
    if (this.cursor && this.spot) return true;
    this.view.pan(0);
    this.cursor = { worker: this.cursor?.worker ?? 0, time: (this.view.start + this.view.end) / 2 };
    return false;
  }

  /** @param {number} by */
  #stepWorker(by) {
    if (!this.#ensureCursor() || !this.cursor) return;
    this.cursor.worker = Math.max(0, Math.min(this.cursor.worker + by, this.plot.rows - 1));
  }

  /** @param {number} by */
  #stepSpan(by) {
    if (!this.#ensureCursor() || !this.cursor) return;
    const { view, cursor } = this;
    const row = view.recording.rows[cursor.worker];
    if (!row) return;
    let i = row.firstAfter(cursor.time);
    if (by < 0 || row.at(cursor.time) >= 0) i += by;
    while (i >= 0 && i < row.length && row.ends[i] <= row.starts[i]) i += by;
    if (i < 0 || i >= row.length) return;
    const start = Math.max(row.starts[i], view.recording.start);
    const end = Math.min(row.ends[i], view.recording.end);
    if (start >= end) return;
    // Just inside its near edge, so that a long span does not throw the view far.
    const inset = Math.min(end - start, view.seconds / 10) / 2;
    cursor.time = by > 0 ? start + inset : end - inset;
    if (!this.spot) view.pan(cursor.time - (view.start + view.end) / 2);
  }
}
