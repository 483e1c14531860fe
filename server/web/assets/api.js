// Requests to the daemon, and the key that they carry.

import { recall, remember } from "./storage.js";

const PATIENCE_MS = 30_000;

/** Emits "up" or "down" after each request, and "signout". */
export const daemon = new EventTarget();

let key = recall("key", "sessionStorage") ?? recall("key");

export class ApiError extends Error {
  /** @param {number} status Zero if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @param {"json" | "blob"} form
 * @param {string | null} bearer
 */
async function request(path, options, form, bearer = key) {
  let status = 0;
  let body;
  try {
    const headers = { ...options.headers, Authorization: `Bearer ${bearer}` };
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const response = await fetch(path, { ...options, headers, signal, cache: "no-store" });
    body = await response[response.ok ? form : "text"]();
    status = response.status;
  } catch {
    body = "The daemon does not answer.";
  }
  // A proxy in front of the daemon says so with 502 or 504.
  daemon.dispatchEvent(new Event(status === 0 || status >= 502 ? "down" : "up"));
  if (status === 401 && bearer === key) signOut();
  if (status !== 200) throw new ApiError(status, body);
  return body;
}

/**
 * Calls a method of JobService. Throws ApiError.
 * @param {string} method
 * @param {object} [message] In proto3's JSON form, as is the answer.
 * @param {string | null} [bearer]
 * @returns {Promise<any>}
 */
export function call(method, message = {}, bearer = key) {
  const headers = { "Content-Type": "application/json" };
  return request(`api/${method}`, { method: "POST", headers, body: JSON.stringify(message) }, "json", bearer);
}

/** A plain link cannot carry the key. @param {string} path @param {string} filename */
export async function download(path, filename) {
  const href = URL.createObjectURL(await request(path, {}, "blob"));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
}

export const isSignedIn = () => key !== null;

/**
 * Throws ApiError unless the daemon accepts it, and then the earlier key stays.
 * @param {string} text The daemon's link, or its token.
 */
export async function signIn(text) {
  const fromLink = /#key=(\S+)/.exec(text)?.[1];
  const candidate = fromLink ?? text.trim();
  if (!/^[ -~]+$/.test(candidate)) throw new ApiError(401, "That cannot be a token.");
  await call("GetServerInfo", {}, candidate);
  key = candidate;
  // The token can also submit jobs, so it does not outlive the tab.
  remember("key", fromLink ? null : key, "sessionStorage");
  if (fromLink) remember("key", key);
}

export function signOut() {
  if (key === null) return;
  key = null;
  remember("key", null);
  remember("key", null, "sessionStorage");
  daemon.dispatchEvent(new Event("signout"));
}

addEventListener("storage", (event) => {
  if (event.key === "treadle.key" && event.oldValue === key && event.newValue === null) signOut();
});
