// Numbers and times, as text.

export const NONE = "–";

/** @param {number | string} value */
export const count = (value) => Number(value).toLocaleString("en-US");

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** To three digits, but all of a whole number's. @param {number} value */
export const rounded = (value) => count(value >= 100 ? Math.round(value) : value.toPrecision(3));

/** @param {number} share From 0 to 1. */
export function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(Math.min(share, 1) * 100)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds <= 0) return "0 s";
  if (seconds < 0.0009995) return `${rounded(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${rounded(seconds * 1e3)} ms`;
  if (seconds < 59.95) return `${rounded(seconds)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor((whole % 86400) / 3600)}h`;
}

/** @param {number} seconds */
export function ago(seconds) {
  if (seconds < 2) return "just now";
  if (seconds < 60) return `${Math.floor(seconds)} s ago`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ago`;
  return `${plural(Math.floor(seconds / 86400), "day")} ago`;
}

/**
 * @param {string} timestamp In RFC 3339.
 * @returns {number} Seconds since 1970, with the digits past a millisecond that Date drops.
 */
export function epoch(timestamp) {
  const fraction = /\.\d+/.exec(timestamp)?.[0] ?? "";
  return Date.parse(timestamp.replace(fraction, "")) / 1000 + Number(fraction);
}

/**
 * The local time of day.
 * @param {number} time Seconds since 1970.
 * @param {number} [decimals]
 */
export function clock(time, decimals = 0) {
  const [whole, fraction] = decimals ? time.toFixed(decimals).split(".") : [time];
  const text = new Date(Number(whole) * 1000).toTimeString().slice(0, 8);
  return fraction ? `${text}.${fraction}` : text;
}

/** @param {number} time Seconds since 1970. */
export function dateAndTime(time) {
  return `${new Date(time * 1000).toLocaleDateString("en-US", { dateStyle: "medium" })}, ${clock(time)}`;
}

/**
 * "JOB_STATE_QUEUED" becomes "queued".
 * @param {string} name
 * @param {string} prefix
 */
export const enumWord = (name, prefix) => name.slice(prefix.length).toLowerCase().replaceAll("_", " ");

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Spells out the characters that would reorder or break the text around them. @param {string} text */
export const visible = (text) =>
  text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, "0")}`);
