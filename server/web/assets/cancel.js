import { call } from "./api.js";
import { button, h } from "./dom.js";
import { nameOf } from "./job-status.js";

/**
 * Asks first, since rows move and a click may land on another job than was meant.
 * @param {any} job
 * @returns {Promise<void>} Once the dialog has closed, either way.
 */
export function offerToCancel(job) {
  const problem = h("p.problem", { role: "alert" });

  async function confirm() {
    try {
      await call("CancelJob", { jobId: job.id });
      dialog.close();
    } catch (error) {
      problem.textContent = `Not cancelled: ${/** @type {Error} */ (error).message}`;
    }
  }

  /** @type {HTMLDialogElement} */
  const dialog = h("dialog.card", { "aria-label": "Cancel this job?" },
    h("div.stack", {},
      h("h2", {}, "Cancel this job?"),
      h("p", {}, nameOf(job), h("br"), h("code.muted", {}, job.id)),
      problem,
      h("div.bar", {},
        button("Keep it", () => dialog.close()),
        button("Cancel job", confirm, { class: "danger" }))));
  // Inside the view, so that it goes when that does.
  document.getElementById("view")?.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.remove()));
  });
}
