import { h, setText } from "./dom.js";
import { NONE } from "./format.js";

/** A row of headline numbers. */
export class Figures {
  /** @type {Map<string, Node[]>} */
  #parts = new Map();

  /** @param {string[]} names */
  constructor(names) {
    this.element = h("dl.card.figures", {}, ...names.map((name) => {
      const [value, unit, note] = [h("span", {}, NONE), h("span.unit"), h("dd.note", {}, "\u00a0")];
      this.#parts.set(name, [value, unit, note]);
      return h("div", { role: "group", "aria-label": name }, h("dt", {}, name), h("dd.value", {}, value, unit), note);
    }));
  }

  /** @param {string} name @param {string} value @param {string} unit @param {string} note */
  set(name, value, unit, note) {
    this.#parts.get(name)?.forEach((node, index) => setText(node, [value, unit, note || "\u00a0"][index]));
  }
}
