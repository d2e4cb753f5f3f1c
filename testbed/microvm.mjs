// Runs a command where real microVMs boot: on this machine if it can, else in the emulated host.
import { execFileSync, spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { cacheRoot } from "./cache.mjs";
import { exitStatus } from "./child.mjs";
import { OUT, SCRATCH, runInEmulatedHost } from "./emulated-host/index.mjs";
import { IMAGES, ensureImage } from "./images.mjs";
import { sweepLeftovers } from "./leftovers.mjs";
import { checkout, ensureMsb, hasHardwareVirtualization, isMain } from "./setup.mjs";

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
  if (command.length === 0) throw new Error(USAGE);
  const outDir = resolve(options.outDir ?? process.env.TESTBED_OUT ?? join(checkout, "target/testbed-out"));
  mkdirSync(outDir, { recursive: true });
  const inherited = Object.entries(process.env).filter(([name]) => PASSED_THROUGH.test(name));
  const env = { ...Object.fromEntries(inherited), ...options.env, TESTBED_MSB: ensureMsb(), TESTBED_CACHE: cacheRoot };
  const archives = images.map((reference) => ensureImage(reference).archive);

  if (process.env.TESTBED_EMULATED === "1" || (!emulate && hasHardwareVirtualization())) {
    return runHere(command, archives, cwd, { ...env, TESTBED_OUT: outDir });
  }
  const job = JSON.stringify({ command, archives });
  return runInEmulatedHost([process.execPath, fileURLToPath(new URL("emulated-host/job.mjs", import.meta.url)), job], {
    cwd: resolve(cwd),
    outDir,
    network,
    env: { ...env, PATH: `${process.env.PATH}:/usr/sbin:/sbin`, HOME: homedir(), TMPDIR: SCRATCH, TESTBED_OUT: OUT, TESTBED_EMULATED: "1" },
  });
}

/**
 * The part of {@link runWithMicroVms} that happens on the machine that boots the microVMs.
 * @param {string[]} command
 * @param {string[]} archives
 * @param {string} cwd
 * @param {NodeJS.ProcessEnv & { TESTBED_MSB: string }} baseEnv
 * @returns {Promise<number>}
 */
export async function runHere([program, ...args], archives, cwd, baseEnv) {
  // Socket paths under the home must stay short, and macOS's temporary folder is not.
  const home = mkdtempSync(join(process.platform === "darwin" ? "/tmp" : tmpdir(), "msb-"));
  const env = { ...baseEnv, MSB_HOME: home };
  const msb = (/** @type {string[]} */ ...words) => execFileSync(env.TESTBED_MSB, words, { env, encoding: "utf8" });
  try {
    for (const archive of archives) msb("load", "--quiet", "--input", archive);
    const status = await exitStatus(spawn(program, args, { cwd, env, stdio: "inherit" })).catch((error) => {
      console.error(`Cannot run ${program}: ${error.message}`);
      return 127;
    });
    const leftovers = await sweepLeftovers(home, msb);
    if (leftovers.length === 0) return status;
    console.error(`The command left behind: ${leftovers.join(", ")}`);
    return status || 1;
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
