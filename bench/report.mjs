// The results as Markdown tables and as a chart.

import { median, quantile, rounded } from "./stats.mjs";
import { WORK } from "./work.mjs";

/**
 * @typedef {{ ours: number[], best: number[], original?: number[], probe?: number[] }} Times
 * @typedef {Record<string, Times>} Samples
 * @typedef {import("./measuring.mjs").Row} Row
 * @typedef {"microvm" | "cloud"} Place
 * @typedef {{ machine: string, microvm: Samples, cloud: Samples, costs: Record<string, Row | Row[]> }} Results
 */

export const RTT_MS = 20;
/** @type {Record<Place, { title: string, colour: string }>} */
const PLACES = {
  microvm: { title: "Real microVM", colour: "#d97706" },
  cloud: { title: `Loopback cloud, ${RTT_MS} ms round trip`, colour: "#2563eb" },
};
const places = /** @type {Place[]} */ (Object.keys(PLACES));

/** @param {Times} times @param {number[]} [baseline] */
const ratioOf = ({ ours, best }, baseline = best) => median(baseline) / median(ours);
/** @param {number[]} samples */
const spread = (samples) => `${rounded(median(samples))} (${rounded(quantile(samples, 0.25))}–${rounded(quantile(samples, 0.75))})`;
/** @param {string} target @param {boolean} isMet */
const verdict = (target, isMet) => (isMet ? target : `${target}: **missed**`);
/** @param {string[]} head @param {string[][]} rows */
const table = (head, rows) => [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");

/** @param {Results} results @returns {string} */
export function markdown(results) {
  const sections = [results.machine];
  for (const place of places) {
    const measured = Object.entries(WORK).filter(([name]) => results[place][name]);
    const rows = measured.map(([name, { title, target: { [place]: target = 1 } }]) => {
      const times = results[place][name];
      const { ours, best, original } = times;
      const against = (/** @type {number[]} */ baseline, /** @type {number} */ least) =>
        `${rounded(median(baseline))} | **${rounded(ratioOf(times, baseline))}×** | ${verdict(`${least}×`, ratioOf(times, baseline) >= least)}`;
      return [title, String(ours.length), spread(ours), against(best, original ? 1 : target), original ? against(original, target) : "| | "];
    });
    const head = ["Work", "Samples", "This package, ms", "The SDK at its best, ms", "Ratio", "Target", "As the original calls it, ms", "Ratio", "Target"];
    if (rows.length > 0) sections.push(`### ${PLACES[place].title}`, table(head, rows));
    const limits = measured.flatMap(([name, { title }]) => {
      const { ours, original = [], probe } = results[place][name];
      return probe ? [[title, spread(probe), `${rounded(median(original) / median(probe))}×`, `${rounded(median(ours) / median(probe))}×`]] : [];
    });
    if (limits.length > 0) sections.push(table(["The limit for any client", "Probe, ms", "Its ratio to the original's calls", "Our time over the probe's"], limits));
  }
  const costs = Object.values(results.costs).flat().map(({ title, result, target, isMet }) => [title, result, verdict(target, isMet)]);
  if (costs.length > 0) sections.push("### Other measures", table(["Measure", "Result", "Target"], costs));
  return sections.join("\n\n");
}

const HEADLINES = ["exec", "status", "run", "bundle", "text-up", "tree-sync", "launch"];

/** For the README. @param {Results} results @returns {string} */
export function headlines(results) {
  /** @param {Times | undefined} times */
  function cell(times) {
    const short = (/** @type {number[] | undefined} */ baseline) => `${Number(ratioOf(/** @type {Times} */ (times), baseline).toPrecision(2))}×`;
    return times ? `**${short(times.best)}**${times.original ? ` (${short(times.original)})` : ""}` : "";
  }
  return table(["Work", "Real microVM", "Cloud"], HEADLINES.map((name) => [WORK[name].title, ...places.map((place) => cell(results[place][name]))]));
}

/** Bars on a logarithmic scale, from 1×. @param {Results} results @returns {string} */
export function chart(results) {
  const [left, top, rowHeight, decade] = [340, 64, 40, 380];
  /** @param {number} ratio */
  const x = (ratio) => Number((left + Math.log10(ratio) * decade).toFixed(1));
  /** @param {number} at @param {number} y @param {string} content @param {string} [anchor] */
  const text = (at, y, content, anchor = "start") => `<text x="${at}" y="${y}" text-anchor="${anchor}">${content}</text>`;
  const measured = Object.entries(WORK).filter(([name]) => places.some((place) => results[place][name]));
  const bottom = top + measured.length * rowHeight;

  const grid = [1, 2, 3, 5, 10].flatMap((ratio) => [
    `<path d="M${x(ratio)} ${top - 6}V${bottom}" stroke="${ratio === 1 ? "#111" : "#ddd"}"/>`,
    text(x(ratio), bottom + 16, `${ratio}×`, "middle"),
  ]);
  const legend = places.flatMap((place, index) => [
    `<rect x="${left + index * 140}" y="34" width="12" height="12" fill="${PLACES[place].colour}"/>`,
    text(left + index * 140 + 18, 45, PLACES[place].title),
  ]);
  const bars = measured.flatMap(([name, { title }], row) => [
    text(left - 80, top + row * rowHeight + 20, title, "end"),
    ...places.flatMap((place, index) => {
      const samples = results[place][name];
      if (!samples) return [];
      const [end, y] = [x(ratioOf(samples)), top + row * rowHeight + index * 16];
      return [
        `<path d="M${left} ${y}H${end}v14H${left}z" fill="${PLACES[place].colour}"/>`,
        text(Math.max(end, left) + 5, y + 12, `${rounded(ratioOf(samples))}×`),
      ];
    }),
  ]);
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 ${bottom + 28}" font-family="sans-serif" font-size="13">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    text(left, 22, "Times as fast as the npm SDK at its best (log scale)"),
    ...grid,
    ...legend,
    ...bars,
    "</svg>\n",
  ].join("\n");
}
