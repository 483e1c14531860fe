// Round numbers for axes.

const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

/** The least of 1, 2 and 5 times a power of ten that is at least this. @param {number} least */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * @param {number} start In seconds.
 * @param {number} end
 * @param {number} most How many there is room for.
 * @returns {{times: number[], step: number, decimals: number}}
 */
export function timeTicks(start, end, most) {
  const least = (end - start) / Math.max(most, 1);
  const step = least <= 10 ? roundStep(least) : CLOCK_STEPS.find((s) => s >= least) ?? 86400 * roundStep(least / 86400);
  const times = [];
  for (let n = Math.ceil(start / step); n * step <= end; n++) times.push(n * step);
  return { times, step, decimals: Math.max(0, Math.ceil(-Math.log10(step) - 1e-9)) };
}
