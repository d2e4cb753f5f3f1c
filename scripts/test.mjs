// npm test [-- STEP...]: sets up, builds the debug addon, and runs every suite or the named ones.

import { execFileSync } from "node:child_process";
import { checkout, ensureDebianPackages, ensureMsb, hasHardwareVirtualization } from "../testbed/setup.mjs";
import { ensureNodeModules } from "./bootstrap.mjs";
import { runLanes, tool } from "./steps.mjs";

const node = process.execPath;
const vitest = tool("vitest/vitest.mjs", "run");
/** @param {string} name @param {string[]} command */
const onProvider = (name, command = vitest) => ({ name, command, env: { TESTBED_PROVIDER: name } });

// An emulated host uses one core, so the other steps run beside it.
const microVmLane = [onProvider("microvm", [node, "testbed/microvm.mjs", ...vitest])];
const portableSteps = [
  { name: "rust", command: ["cargo", "test", "--locked", "--lib", "--quiet"] },
  { name: "types", command: [node, "__test__/types/check.mjs"] },
];
const linuxSteps = [
  { name: "host", command: vitest },
  onProvider("cloud"),
  onProvider("sdk"),
  { name: "soak", command: [node, "soak/run.mjs", "--calls", "2000", "--built"] },
];
const isLinux = process.platform === "linux";
const lanes = [microVmLane, isLinux ? [...portableSteps, ...linuxSteps] : portableSteps];

const chosen = process.argv.slice(2);
const names = lanes.flat().map((step) => step.name);
const unknown = chosen.find((name) => !names.includes(name));
if (unknown) throw new Error(`There is no step "${unknown}" here. Choose from ${names.join(", ")}`);

await ensureNodeModules();
ensureMsb();
/** @param {string[]} args */
const prepare = (...args) => execFileSync(node, args, { cwd: checkout, stdio: "inherit" });
if (isLinux) {
  ensureDebianPackages(["bash", "busybox-static", "dash"]);
  prepare("testbed/setup.mjs");
  prepare("testbed/cloud/agent-binary.mjs");
  // Both lanes start emulated hosts, and two downloads of the kernel would fight over apt's lock.
  if (!hasHardwareVirtualization()) (await import("../testbed/emulated-host/boot-files.mjs")).ensureBootFiles();
} else {
  console.log(`Not run, since the loopback cloud needs Linux: ${linuxSteps.map((step) => step.name).join(", ")}`);
}
prepare("scripts/build.mjs", "--debug");

await runLanes(...lanes.map((steps) => steps.filter((step) => chosen.length === 0 || chosen.includes(step.name))));
