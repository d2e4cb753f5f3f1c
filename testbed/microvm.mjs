// Runs a command where real microVMs boot: on this machine if it can, else in the emulated host.
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { cacheRoot } from "./cache.mjs";
import { OUT, SCRATCH, runInEmulatedHost } from "./emulated-host/index.mjs";
import { IMAGES, ensureImage } from "./images.mjs";
import { runAndSweep } from "./leftovers.mjs";
import { checkout, ensureMsb, hasHardwareVirtualization, isMain, toStderr } from "./setup.mjs";

const USAGE = "usage: node testbed/microvm.mjs [--images A,B] [--out FOLDER] [--network] [--emulate] COMMAND [ARG...]";

/** `MSB_*` is absent on purpose: nothing may steer a run to the user's own home or cloud. */
const PASSED_THROUGH =
  /^(TESTBED_.*|MICROSANDBOX_.*|VITEST_.*|RUST_(LOG|BACKTRACE)|NODE_OPTIONS|CI|NO_COLOR|FORCE_COLOR|TERM|LANG|TZ|PATH|HOME|TMPDIR|TEMP|TMP|PATHEXT|COMSPEC|SYSTEMROOT|USERPROFILE|(LOCAL)?APPDATA)$/i;

/**
 * @typedef {object} MicroVmOptions
 * @property {string[]} [images] the testbed images to load; all by default
 * @property {string} [outDir] the folder behind `TESTBED_OUT`; `target/testbed-out` by default
 * @property {Record<string, string>} [env] more variables for the command
 * @property {string} [cwd]
 * @property {boolean} [network] gives the emulated host a user-mode network card
 * @property {boolean} [emulate] uses the emulated host even where there is hardware virtualization
 */

/**
 * Runs a command with a fresh `MSB_HOME` that holds the images, and with its output shown live.
 * @param {string[]} command the program and its arguments
 * @param {MicroVmOptions} [options]
 * @returns {Promise<number>} its exit status; 1 if it succeeded but left a sandbox or an `msb` process
 */
export async function runWithMicroVms(command, options = {}) {
  const { images = IMAGES, cwd = process.cwd(), network = false, emulate = false } = options;
  const emulated = process.env.TESTBED_EMULATED === "1";
  if (command.length === 0) throw new Error(USAGE);
  const outDir = resolve(options.outDir ?? process.env.TESTBED_OUT ?? join(checkout, "target/testbed-out"));
  mkdirSync(outDir, { recursive: true });
  const inherited = Object.entries(process.env).filter(([name]) => PASSED_THROUGH.test(name));
  const msbPath = ensureMsb();
  const archives = images.map((reference) => ensureImage(reference).archive);

  // Socket paths under the home must stay short, and the usual temporary folder may not be.
  const home = mkdtempSync(join(process.platform === "win32" || emulated ? tmpdir() : "/tmp", "msb-"));
  try {
    const env = { ...Object.fromEntries(inherited), ...options.env, MSB_HOME: home, TESTBED_MSB: msbPath, TESTBED_CACHE: cacheRoot };
    // Loading needs no virtualization, and is some fifteen times faster outside the emulated host.
    for (const archive of archives) execFileSync(msbPath, ["load", "--quiet", "--input", archive], { ...toStderr, env });
    if (emulated || (!emulate && hasHardwareVirtualization())) {
      return await runAndSweep(command, cwd, { ...env, TESTBED_OUT: outDir });
    }
    const job = fileURLToPath(new URL("emulated-host/job.mjs", import.meta.url));
    return await runInEmulatedHost([process.execPath, "--", job, ...command], {
      cwd: resolve(cwd),
      outDir,
      network,
      env: { ...env, PATH: `${process.env.PATH}:/usr/sbin:/sbin`, HOME: homedir(), TMPDIR: SCRATCH, TESTBED_OUT: OUT, TESTBED_EMULATED: "1" },
    });
  } finally {
    rmSync(home, { recursive: true, force: true });
  }
}

/**
 * @param {string[]} words
 * @returns {Promise<number>}
 */
function main(words) {
  /** @type {MicroVmOptions} */
  const options = {};
  while (words[0]?.startsWith("--")) {
    const flag = words.shift();
    if (flag === "--") break;
    if (flag === "--images") options.images = words.shift()?.split(",").filter(Boolean);
    else if (flag === "--out") options.outDir = words.shift();
    else if (flag === "--network") options.network = true;
    else if (flag === "--emulate") options.emulate = true;
    else throw new Error(`Unknown option ${flag}\n${USAGE}`);
  }
  return runWithMicroVms(words, options);
}

if (isMain(import.meta.url)) {
  try {
    process.exitCode = await main(process.argv.slice(2));
  } catch (error) {
    console.error(error instanceof Error ? error.message : error);
    process.exitCode = 2;
  }
}
