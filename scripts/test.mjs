// npm test [-- STEP...]: sets up, builds the debug addon, and runs the quick steps or the named ones.
// --all runs every step, and --rest those that are not quick.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { parseArgs } from "node:util";
import { BUILDER, BUSYBOX_NONROOT, DEBIAN, IMAGES, ONE_PROGRAM } from "../testbed/images.mjs";
import { ensureNode22 } from "../testbed/conda.mjs";
import { checkout, ensureDebianPackages, ensureMsb, hasHardwareVirtualization } from "../testbed/setup.mjs";
import { ensureNodeModules } from "./bootstrap.mjs";
import { runLanes, tool } from "./steps.mjs";

const node = process.execPath;
const vitest = tool("vitest/vitest.mjs", "run");
/** @param {string} name @param {string} provider @param {string[]} args */
const on = (name, provider, ...args) => ({ name, command: [...vitest, ...args], env: { TESTBED_PROVIDER: provider }, needsLinux: true });
/** More failed files than this are no accident of the emulator's. */
const MAX_FILES_TRIED_AGAIN = 4;

/**
 * Under emulation a busy machine now and then loses a microVM, or starves one past a time limit. So there
 * the files that failed get one more try on a fresh host, and the summary names them.
 * @param {string} name @param {string[]} hostArgs @param {string} folder @param {string[]} args
 */
function onMicroVms(name, hostArgs, folder, ...args) {
  const commandFor = (/** @type {string[]} */ files) => [node, "testbed/microvm.mjs", ...hostArgs, ...vitest, ...files, ...args];
  /** @param {string[]} lines */
  function secondTry(lines) {
    const files = [...new Set(lines.flatMap((line) => / FAIL +(\S+\.test\.ts)/.exec(line)?.[1] ?? []))];
    return files.length > 0 && files.length <= MAX_FILES_TRIED_AGAIN && !hasHardwareVirtualization() ? commandFor(files) : undefined;
  }
  return { name, command: commandFor([folder]), env: { TESTBED_PROVIDER: "microvm" }, secondTry };
}

const COMMANDS_RUNS_AND_FILES = ["abort", "bundle", "commands", "directories", "files", "run", "spawn", "streams"].map((start) => `__test__/suite/${start}`);
/** These sit out real timeouts, and use little processor time. */
const WAITS = ["cloud/connection", "cloud/faults-waits", "cloud/lost-create", "cloud/pauses", "cloud/service", "suite/spawn", "cloud/lifetimes", "cloud/routes", "cloud/tenancy"].map((name) => `__test__/${name}.test.ts`);
/** These two have steps of their own, so that the lanes take about as long as each other. */
const FOLDERS = ["directories", "git-programs", "host-changes", "repositories", "sync", "transfers"].map((name) => `__test__/cloud/${name}.test.ts`);
const RUNS = ["suite/run", "suite/faults-submit", "suite/leases", "cloud/leases", "cloud/pools", "cloud/runs", "cloud/released", "cloud/shell-parity", "cloud/supervisors"].map((start) => `__test__/${start}`);
const CHECKPOINT_FAULTS = "__test__/cloud/checkpoints-faults.test.ts";
const oneProgram = on("one-program", "cloud", ...["spawn", "terminals", "files", "streams"].map((start) => `__test__/suite/${start}`));
const debian = on("debian", "cloud", ...COMMANDS_RUNS_AND_FILES);

// Lanes run side by side. The quick ones mostly wait, and an emulated host keeps one core busy.
const QUICK = [
  [on("host", "", "--exclude", "__test__/emulated-host/**"), { name: "rust", command: ["cargo", "test", "--locked", "--lib", "--quiet"] }, { name: "rust-guest", command: ["cargo", "test", "--locked", "--quiet", "--manifest-path", "guest/Cargo.toml", "--target-dir", "target"] }, { name: "types", command: [node, "__test__/types/check.mjs"] }, { name: "docs", command: [node, "__test__/types/docs.mjs"] }],
  [on("cloud-runs", "cloud", ...RUNS), on("cloud-folders", "cloud", ...FOLDERS)],
  [on("cloud", "cloud", ...[...WAITS, ...FOLDERS, ...RUNS.map((start) => `${start}*`), CHECKPOINT_FAULTS, "__test__/builds/**", "__test__/integrations/**", "__test__/frameworks/**"].flatMap((file) => ["--exclude", file]))],
  [on("cloud-waits", "cloud", ...WAITS), onMicroVms("smoke", ["--images", BUSYBOX_NONROOT], "__test__/smoke/")],
];
// The tests that boot most have a host of their own, since each of the suite's idle shared sandboxes would slow those boots.
const REST = [
  [onMicroVms("microvm", [], "__test__/suite/", "--tagsFilter", "microvm"), on("sdk", "sdk"), on("checkpoint-faults", "cloud", CHECKPOINT_FAULTS), on("builds", "cloud", "__test__/builds/")],
  [
    onMicroVms("microvm-only", ["--images", [...IMAGES, BUILDER].join()], "__test__/microvm/"),
    on("emulated-host", "", "__test__/emulated-host/"),
    on("integrations", "cloud", "__test__/integrations/"),
    { ...on("frameworks", "cloud"), get command() { return [ensureNode22(), ...vitest.slice(1), "__test__/frameworks/"]; } },
    { ...oneProgram, env: { ...oneProgram.env, TESTBED_IMAGE: ONE_PROGRAM } },
    { ...debian, env: { ...debian.env, TESTBED_IMAGE: DEBIAN } },
    { name: "soak", command: [node, "soak/run.mjs", "--calls", "2000", "--built"], needsLinux: true },
  ],
];

const { values, positionals: named } = parseArgs({ options: { all: { type: "boolean" }, rest: { type: "boolean" } }, allowPositionals: true });
const names = [...QUICK, ...REST].flat().map((step) => step.name);
const unknown = named.find((name) => !names.includes(name));
if (unknown) throw new Error(`There is no step "${unknown}". Choose from ${names.join(", ")}`);
const isLinux = process.platform === "linux";
const rounds = (values.all || named.length > 0 ? [QUICK, REST] : [values.rest ? REST : QUICK]).map((lanes) =>
  lanes.map((steps) =>
    steps.filter((step) => {
      if (named.length > 0 && !named.includes(step.name)) return false;
      if (step.needsLinux && !isLinux) console.log(`Not run, since the loopback cloud needs Linux: ${step.name}`);
      return isLinux || !step.needsLinux;
    }),
  ),
);

await ensureNodeModules();
ensureMsb();
// The setup mostly waits for downloads, so the build goes on beside it.
const built = once(spawn(node, ["scripts/build.mjs", "--debug"], { cwd: checkout, stdio: "inherit" }), "exit");
/** @param {string[]} args */
const prepare = (...args) => execFileSync(node, args, { cwd: checkout, stdio: "inherit" });
if (isLinux) {
  ensureDebianPackages(["bash", "busybox-static", "dash", "git", "iproute2", "openssl", "procps", "python3", "ripgrep"]);
  prepare("testbed/setup.mjs");
  prepare("testbed/cloud/agent-binary.mjs");
  // Several lanes need the images and the emulated host's kernel, and would fight over apt's lock.
  prepare("testbed/images.mjs");
  if (!hasHardwareVirtualization()) (await import("../testbed/emulated-host/boot-files.mjs")).ensureBootFiles();
}
const [buildCode] = await built;
if (buildCode !== 0) process.exit(buildCode ?? 1);

await runLanes(...rounds);
