import { ApiError } from "./api.js";

/**
 * Runs a task now and after each pause, one run at a time, and never while the tab is hidden.
 * @param {() => Promise<unknown>} task A failed request is simply made again by the next run.
 * @param {number} pauseMs
 * @param {AbortSignal} signal Ends it.
 * @returns {() => void} Asks for a run without the pause.
 */
export function poll(task, pauseMs, signal) {
  let timer = 0;
  let running = false;
  let wanted = false;

  async function run() {
    clearTimeout(timer);
    wanted = running;
    if (running || signal.aborted || document.hidden) return;
    running = true;
    try {
      await task();
    } catch (error) {
      if (!(error instanceof ApiError)) reportError(error);
    }
    running = false;
    timer = setTimeout(run, wanted ? 0 : pauseMs);
  }

  document.addEventListener("visibilitychange", run, { signal });
  run();
  return run;
}
