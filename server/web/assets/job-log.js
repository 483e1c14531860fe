// What a job has printed, followed as it grows.

import { call } from "./api.js";
import { h } from "./dom.js";

/** As much as the daemon keeps. */
const MOST_CHARACTERS = 1 << 20;

export class JobLog {
  #offset = 0;
  #characters = 0;
  // A read may end inside a character.
  #decoder = new TextDecoder();
  #text = h("pre", { tabindex: "0", role: "log", "aria-live": "off", "aria-label": "Log text", hidden: "" });
  #empty = h("p.muted", {}, "The job has printed nothing.");
  #cut = h("span.muted", { hidden: "" }, "Earlier text has been dropped");
  element = h("section.card.stack.log", { "aria-label": "Log" },
    h("div.bar", {}, h("h2.push", {}, "Log"), this.#cut), this.#empty, this.#text);

  /** @param {string} jobId */
  constructor(jobId) {
    this.jobId = jobId;
  }

  async refresh() {
    const response = await call("ReadLog", { jobId: this.jobId, offset: `${this.#offset}` });
    if (!response.text) return;
    const bytes = Uint8Array.from(atob(response.text), (character) => character.charCodeAt(0));
    const text = this.#text;
    const following = text.scrollTop + text.clientHeight >= text.scrollHeight - 4;
    if (Number(response.offset) > this.#offset) {
      text.replaceChildren();
      this.#characters = 0;
      this.#decoder = new TextDecoder();
      this.#cut.hidden = false;
    }
    this.#offset = Number(response.offset) + bytes.length;

    const added = this.#decoder.decode(bytes, { stream: true });
    text.append(added);
    this.#characters += added.length;
    while (this.#characters - text.firstChild.length >= MOST_CHARACTERS) {
      this.#characters -= text.firstChild.length;
      text.firstChild.remove();
      this.#cut.hidden = false;
    }
    this.#empty.hidden = true;
    text.hidden = false;
    if (following) text.scrollTop = text.scrollHeight;
  }
}
