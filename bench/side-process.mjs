// One side, in a process of its own: it does a round of work whenever its parent asks.

import { WORK } from "./work.mjs";

const setting = JSON.parse(process.argv[3]);
const { open } = await import(`./sides/${process.argv[2]}.mjs`);
const side = await open(setting);

process.on("message", async (/** @type {string} */ name) => {
  const { repeats, sample } = /** @type {Required<import("./work.mjs").Work>} */ (WORK[name]);
  // The other sides' turns may have been long enough for a connection to close as idle.
  await side.exec("true");
  if (repeats) await sample(side, setting);
  const samples = [];
  while (samples.length < (repeats ?? 1)) samples.push(await sample(side, setting));
  process.send?.(samples.map((ms) => (typeof ms === "number" ? { [name]: ms } : ms)));
});
process.on("disconnect", () => process.exit());
process.send?.("ready");
