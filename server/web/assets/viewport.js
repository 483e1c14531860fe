// Which stretch of a recording the timeline shows.

const LIVE_SECONDS = 30;
const NARROWEST = 1e-4;

export class Viewport {
  start = 0;
  end = 0;
  /**
   * What it does when the recording grows: "live" follows its end, "whole" shows all of it, "held"
   * stays, and "parked" stays on the last activity until there is new work.
   * @type {"live" | "whole" | "held" | "parked"}
   */
  mode = "live";
  #liveSeconds = LIVE_SECONDS;

  /** @param {import("./recording.js").Recording} recording */
  constructor(recording) {
    this.recording = recording;
  }

  get seconds() {
    return this.end - this.start;
  }

  /** Call it when the recording has changed. */
  update() {
    const { start, end } = this.recording;
    if (this.mode === "parked" && this.recording.lastWork() > this.end) this.mode = "live";
    if (this.mode === "live") this.#place(end - this.#liveSeconds, this.#liveSeconds);
    else if (this.mode === "whole") this.#place(start, end - start);
    else this.#place(this.start, this.seconds);
  }

  goLive() {
    this.mode = "live";
    this.#liveSeconds = LIVE_SECONDS;
    this.update();
  }

  showWhole() {
    this.mode = "whole";
    this.update();
  }

  showLastActivity() {
    const burst = this.recording.lastBurst();
    if (!burst) return;
    const seconds = burst[1] - burst[0];
    this.mode = burst[1] < this.recording.end ? "parked" : "held";
    this.#place(burst[0] - seconds * 0.02, seconds * 1.04);
  }

  /**
   * @param {number} factor Below 1 zooms in.
   * @param {number} [anchor] The time that stays put. Without one, a live view stays live.
   */
  zoom(factor, anchor) {
    const seconds = Math.max(this.seconds * factor, NARROWEST);
    if (anchor === undefined && this.mode === "live") {
      this.#liveSeconds = seconds;
      this.update();
    } else if (this.seconds > 0 && !(this.mode === "whole" && factor > 1)) {
      anchor ??= (this.start + this.end) / 2;
      this.mode = "held";
      this.#place(anchor - ((anchor - this.start) / this.seconds) * seconds, seconds);
    }
  }

  /** @param {number} seconds Positive goes to later times. */
  pan(seconds) {
    this.mode = "held";
    this.#place(this.start + seconds, this.seconds);
  }

  /** @param {number} start @param {number} seconds */
  #place(start, seconds) {
    const { start: first, end: last } = this.recording;
    seconds = Math.min(Math.max(seconds, NARROWEST), last - first);
    this.start = Math.max(first, Math.min(start, last - seconds));
    this.end = this.start + seconds;
  }
}
