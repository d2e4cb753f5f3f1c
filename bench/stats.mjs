/** Interpolates between samples. @param {number[]} samples @param {number} fraction @returns {number} */
export function quantile(samples, fraction) {
  const sorted = samples.toSorted((a, b) => a - b);
  const position = (sorted.length - 1) * fraction;
  const [below, above] = [sorted[Math.floor(position)], sorted[Math.ceil(position)]];
  return below + (above - below) * (position % 1);
}

/** @param {number[]} samples @returns {number} */
export const median = (samples) => quantile(samples, 0.5);

/** Three significant digits. @param {number} value @returns {string} */
export const rounded = (value) => Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 3 });
