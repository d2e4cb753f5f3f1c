// Makes many mixed calls on the loopback cloud with faults on. It fails on a wrong answer, on a
// sandbox that is left and was not reported, and if memory, descriptors or threads grow.
//
//   node soak/run.mjs [--calls N] [--seed S] [--built]
//
// --built takes the package as it is, for when other tests are using it.
// The seed fixes each worker's choices and each fault's rolls, though not how they interleave.

import { execFileSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { ensureNodeModules, root } from "../scripts/bootstrap.mjs";

/**
 * @param {string} problem
 * @returns {never}
 */
function refuse(problem) {
  console.error(`${problem}\nUsage: node soak/run.mjs [--calls N] [--seed S] [--built]`);
  process.exit(2);
}

/** @returns {{ calls: number, seed: number, built: boolean }} */
function parseOptions() {
  const FEWEST_CALLS = 1000;
  try {
    const { values } = parseArgs({ options: { calls: { type: "string" }, seed: { type: "string" }, built: { type: "boolean" } } });
    const [calls, seed] = [Number(values.calls ?? 100_000), Number(values.seed ?? randomInt(2 ** 31))];
    if (!Number.isSafeInteger(calls) || calls < FEWEST_CALLS) refuse(`--calls must be a whole number, ${FEWEST_CALLS} or more`);
    if (!Number.isSafeInteger(seed)) refuse("--seed must be a whole number");
    return { calls, seed, built: values.built ?? false };
  } catch (error) {
    return refuse(/** @type {Error} */ (error).message);
  }
}

const options = parseOptions();
ensureNodeModules();
const build = process.env.MICROSANDBOX_ADDON_PATH ? "--js-only" : "--debug";
if (!options.built) execFileSync(process.execPath, [join(root, "scripts/build.mjs"), build], { stdio: "inherit" });

const { soak } = await import("./soak.mjs");
try {
  await soak(options);
  console.log("The soak passed.");
} catch (error) {
  console.error(`The soak failed, with --calls ${options.calls} --seed ${options.seed}:\n`, error);
  // Other workers' calls are still under way. The cloud ends with this process.
  process.exit(1);
}
