import { ApiError, signIn } from "./api.js";
import { h } from "./dom.js";

/**
 * @param {string} problem Why an earlier try failed, if one did.
 * @param {() => void} onSignedIn
 * @returns {HTMLElement}
 */
export function signInForm(problem, onSignedIn) {
  const input = h("input", { id: "secret", type: "password", autocomplete: "off", required: "" });
  const alert = h("p.problem", { role: "alert" }, problem);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(input.value);
      onSignedIn();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      alert.textContent = error.status === 401 ? "That is not this daemon's link or token." : error.message;
      input.select();
    }
  }

  return h("section.card.stack.notice", {},
    h("h1", {}, "Sign in"),
    h("p.muted", {},
      "Open the link that the daemon printed after ", h("code", {}, "dashboard at"),
      " when it started; in Python it is ", h("code", {}, "client.dashboard"),
      ". Or paste the contents of the file ", h("code", {}, "token"), " in its data folder."),
    h("form", { onsubmit },
      h("label", { for: "secret" }, "Link or token"),
      input,
      alert,
      h("button.primary", {}, "Sign in")));
}
