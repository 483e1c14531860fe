// What the browser remembers. It may be set to refuse, and then the page only forgets sooner.

/** @typedef {"localStorage" | "sessionStorage"} Area */

/** @param {string} name @param {Area} [area] @returns {string | null} */
export function recall(name, area = "localStorage") {
  try {
    return window[area].getItem(`treadle.${name}`);
  } catch {
    return null;
  }
}

/** @param {string} name @param {string | null} value Null forgets. @param {Area} [area] */
export function remember(name, value, area = "localStorage") {
  try {
    if (value === null) window[area].removeItem(`treadle.${name}`);
    else window[area].setItem(`treadle.${name}`, value);
  } catch {
    // See above.
  }
}
