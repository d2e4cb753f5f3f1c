// npm test [-- STEP...]: sets up, builds the debug addon, and runs every suite or the named ones.

import { execFileSync } from "node:child_process";
import { DEBIAN } from "../testbed/images.mjs";
import { checkout, ensureDebianPackages, ensureMsb, hasHardwareVirtualization } from "../testbed/setup.mjs";
import { ensureNodeModules } from "./bootstrap.mjs";
import { runLanes, tool } from "./steps.mjs";

const node = process.execPath;
const vitest = tool("vitest/vitest.mjs", "run");
/** @param {string} name */
const onProvider = (name) => ({ name, command: vitest, env: { TESTBED_PROVIDER: name } });
/** @param {string} name @param {string} folder */
const onMicroVms = (name, folder) => ({ ...onProvider("microvm"), name, command: [node, "testbed/microvm.mjs", ...vitest, folder] });

const COMMANDS_RUNS_AND_FILES = ["abort", "bundle", "commands", "directories", "files", "run", "streams"].map((start) => `__test__/suite/${start}`);

const portableSteps = [
  { name: "rust", command: ["cargo", "test", "--locked", "--lib", "--quiet"] },
  { name: "types", command: [node, "__test__/types/check.mjs"] },
];
const quickLinuxSteps = [
  { name: "host", command: vitest },
  { name: "debian", command: [...vitest, ...COMMANDS_RUNS_AND_FILES], env: { TESTBED_PROVIDER: "cloud", TESTBED_IMAGE: DEBIAN } },
];
const slowLinuxSteps = [onProvider("cloud"), onProvider("sdk"), { name: "soak", command: [node, "soak/run.mjs", "--calls", "2000", "--built"] }];
const linuxSteps = [...quickLinuxSteps, ...slowLinuxSteps];
const isLinux = process.platform === "linux";
// An emulated host uses one core, so there are two lanes of about equal length. The tests that boot
// most have a host of their own, since each of the suite's idle shared sandboxes would slow those boots.
const lanes = [
  [onMicroVms("microvm", "__test__/suite/"), ...(isLinux ? quickLinuxSteps : [])],
  [...portableSteps, ...(isLinux ? slowLinuxSteps : []), onMicroVms("microvm-only", "__test__/microvm/")],
];

const chosen = process.argv.slice(2);
const names = lanes.flat().map((step) => step.name);
const unknown = chosen.find((name) => !names.includes(name));
if (unknown) throw new Error(`There is no step "${unknown}" here. Choose from ${names.join(", ")}`);

await ensureNodeModules();
ensureMsb();
/** @param {string[]} args */
const prepare = (...args) => execFileSync(node, args, { cwd: checkout, stdio: "inherit" });
if (isLinux) {
  ensureDebianPackages(["bash", "busybox-static", "dash", "git", "iproute2", "openssl", "procps", "python3"]);
  prepare("testbed/setup.mjs");
  prepare("testbed/cloud/agent-binary.mjs");
  // Both lanes need the images and the emulated host's kernel, and would fight over apt's lock.
  prepare("testbed/images.mjs");
  if (!hasHardwareVirtualization()) (await import("../testbed/emulated-host/boot-files.mjs")).ensureBootFiles();
} else {
  console.log(`Not run, since the loopback cloud needs Linux: ${linuxSteps.map((step) => step.name).join(", ")}`);
}
prepare("scripts/build.mjs", "--debug");

await runLanes(...lanes.map((steps) => steps.filter((step) => chosen.length === 0 || chosen.includes(step.name))));
