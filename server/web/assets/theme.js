// Light or dark, and the colours of theme.css for those that draw on a canvas.

import { recall, remember } from "./storage.js";

/** @typedef {[number, number, number]} Rgb */

const systemDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;
/** @type {Map<string, Rgb>} */
const resolved = new Map();

/** Emits "change" when canvases need drawing again. */
export const theme = new EventTarget();

/** @param {string} name A custom property, without its dashes. @returns {Rgb} */
export function rgb(name) {
  let channels = resolved.get(name);
  if (!channels) {
    // light-dark() is resolved only where it is used.
    root.style.color = `var(--${name})`;
    channels = /** @type {Rgb} */ (getComputedStyle(root).color.match(/\d+/g)?.map(Number));
    root.style.color = "";
    resolved.set(name, channels);
  }
  return channels;
}

/** @param {string} name @param {number} [alpha] */
export const color = (name, alpha = 1) => `rgb(${rgb(name).join(" ")} / ${alpha})`;

export const CANVAS_FONT = `11px ${getComputedStyle(root).getPropertyValue("--sans")}`;

/** @param {HTMLElement} toggle */
export function installThemeToggle(toggle) {
  let choice = recall("theme");
  const system = () => (systemDark.matches ? "dark" : "light");
  const opposite = () => ((choice ?? system()) === "dark" ? "light" : "dark");
  const apply = () => {
    root.dataset.theme = choice ?? system();
    toggle.textContent = opposite() === "dark" ? "Dark theme" : "Light theme";
    resolved.clear();
    theme.dispatchEvent(new Event("change"));
  };
  toggle.addEventListener("click", () => {
    // Choosing what the system has means following the system again.
    choice = opposite() === system() ? null : opposite();
    remember("theme", choice);
    apply();
  });
  systemDark.addEventListener("change", apply);
  apply();
}
