// Chooses the view, by the address's fragment and by whether the user is signed in.

import { ApiError, call, daemon, isSignedIn, signIn, signOut } from "./api.js";
import { setText } from "./dom.js";
import { plural } from "./format.js";
import { JobPage } from "./job-page.js";
import { Overview } from "./overview.js";
import { poll } from "./poll.js";
import { signInForm } from "./sign-in.js";
import { installThemeToggle } from "./theme.js";

/**
 * @typedef {object} Server GetServerInfo's answer. Views share one, which is kept up to date.
 * @property {string} version
 * @property {string} pythonVersion
 * @property {number} workers
 * @property {boolean} gil
 * @property {number} maxSpans
 */

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));

const server = /** @type {Server} */ ({});
/** Kept while a job's page is open, with its spans, zoom and filter. @type {Overview | null} */
let overview = null;
let visit = new AbortController();

async function route() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const problem = await takeKeyFromAddress();
  if (signal.aborted) return;

  document.title = "Treadle";
  byId("sign-out").hidden = !isSignedIn();
  if (!isSignedIn()) {
    overview = null;
    setText(byId("server"), "");
    byId("view").replaceChildren(signInForm(problem, route));
    byId("view").querySelector("input")?.focus();
    return;
  }

  let shown = false;
  const show = () => {
    if (!shown) showView(signal);
    shown = true;
  };
  if (server.version) show();
  poll(async () => {
    Object.assign(server, await call("GetServerInfo"));
    if (signal.aborted) return;
    const { version, pythonVersion, workers } = server;
    setText(byId("server"), `${version} · Python ${pythonVersion} · ${plural(workers, "worker")}`);
    show();
  }, 2000, signal);
}

/** @returns {Promise<string>} What was wrong with it, if there was one. */
async function takeKeyFromAddress() {
  const fragment = location.hash;
  if (!fragment.startsWith("#key=")) return "";
  history.replaceState(null, "", "#/");
  try {
    await signIn(fragment);
    return "";
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    return error.status === 401 ? "That link is not this daemon's." : error.message;
  }
}

/** @param {AbortSignal} signal */
function showView(signal) {
  const jobId = /^#\/jobs\/(.+)/.exec(location.hash)?.[1];
  const view = jobId ? new JobPage(server, jobId) : (overview ??= new Overview(server));
  const navigated = byId("view").querySelector("h1") !== null;
  byId("view").replaceChildren(view.element);
  view.start(signal);
  if (navigated) {
    scrollTo(0, 0);
    view.element.querySelector("h1").focus();
  }
}

installThemeToggle(byId("theme"));
byId("sign-out").addEventListener("click", signOut);
daemon.addEventListener("signout", route);
daemon.addEventListener("up", () => (byId("outage").hidden = true));
daemon.addEventListener("down", () => (byId("outage").hidden = !isSignedIn()));
addEventListener("hashchange", route);
route();
