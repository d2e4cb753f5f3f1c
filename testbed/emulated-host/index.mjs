// An x86-64 machine emulated by QEMU. Its processor has AMD-V, so KVM works in it on any real one.
import { execFileSync, spawn } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { exitStatus } from "../child.mjs";
import { EMULATED_HOST_PACKAGES, ensureDebianPackages } from "../setup.mjs";
import { ensureBootFiles } from "./boot-files.mjs";

/** Inside the host: a folder on ext4, which has the extended attributes that `MSB_HOME` needs. */
export const SCRATCH = "/.scratch";
/** Inside the host: the one folder whose files outlive it. */
export const OUT = "/.out";

const DID_NOT_FINISH = 125;
const ALARM_INTERVAL_MS = 500;
/** An EPYC with AMD-V, less the features that QEMU cannot emulate and would warn of. */
const CPU = "EPYC,+svm,+npt,-rdseed,-sha-ni,-fxsr-opt,-misalignsse,-3dnowprefetch,-osvw,-topoext,-nrip-save,-xsavec";

/** @param {string} word */
const shellQuote = (word) => `'${word.replaceAll("'", "'\\''")}'`;
/** @param {string} path */
const qemuQuote = (path) => path.replaceAll(",", ",,");

/**
 * @param {string} name
 * @param {number} fallback
 */
function setting(name, fallback) {
  const value = Number(process.env[name] ?? fallback);
  if (!Number.isInteger(value) || value <= 0) throw new Error(`${name} must be a positive whole number`);
  return value;
}

/**
 * @param {string} control the folder that holds the job, its status and the disk
 * @param {string} outDir
 * @param {boolean} network
 * @returns {string[]}
 */
function qemuArguments(control, outDir, network) {
  const { kernel, initrd } = ensureBootFiles();
  const share = (/** @type {string} */ tag, /** @type {string} */ path, extra = "") => [
    "-virtfs",
    `local,mount_tag=${tag},path=${qemuQuote(path)},security_model=none,multidevs=remap${extra}`,
  ];
  const port = (/** @type {number} */ number) => [
    ["-chardev", `socket,id=port${number},fd=${number + 2}`],
    ["-device", `virtserialport,chardev=port${number},nr=${number}`],
  ];
  return [
    ["-nodefaults", "-no-reboot", "-display", "none"],
    ["-accel", "tcg,thread=multi", "-cpu", CPU],
    ["-smp", `${setting("TESTBED_HOST_CPUS", 1)}`, "-m", `${setting("TESTBED_HOST_MEMORY_MIB", 6144)}`],
    ["-kernel", kernel, "-initrd", initrd],
    ["-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0 no_timer_check"],
    ["-serial", `file:${join(control, "console")}`],
    // First among the virtio devices, so that its ports are /dev/vport0p*.
    ["-device", "virtio-serial-pci,addr=2"],
    port(1),
    port(2),
    port(3),
    ["-drive", `file=${qemuQuote(join(control, "disk"))},format=raw,if=virtio,cache=unsafe`],
    share("machine", "/", ",readonly=on"),
    share("control", control),
    share("out", outDir),
    network ? ["-netdev", "user,id=net", "-device", "virtio-net-pci,netdev=net,romfile="] : ["-nic", "none"],
  ].flat(2);
}

/**
 * The kernel shares the processor out by session, and each command on the loopback cloud has one.
 * Starved by those, an emulated host spends all its time on timer interrupts.
 * @param {number | undefined} pid the leader of a session of its own
 */
function favour(pid) {
  try {
    writeFileSync(`/proc/${pid}/autogroup`, "-15");
  } catch {
    // It takes root, and a kernel that groups by session.
  }
}

/**
 * Runs a command as root in a fresh emulated host that sees this machine's files. What it writes
 * outside {@link OUT} is thrown away.
 * @param {string[]} command
 * @param {{ cwd: string, env: Record<string, string>, outDir: string, network: boolean }} options
 * @returns {Promise<number>} its exit status, or 125 if the host ended first
 */
export async function runInEmulatedHost(command, { cwd, env, outDir, network }) {
  if (process.platform !== "linux" || process.arch !== "x64") {
    throw new Error("This machine has no hardware virtualization, and the emulated host needs Linux on x86-64");
  }
  ensureDebianPackages(EMULATED_HOST_PACKAGES);
  const seconds = setting("TESTBED_HOST_SECONDS", 3900);
  const control = mkdtempSync(join(tmpdir(), "testbed-host-"));
  try {
    const words = [...Object.entries(env).map(([name, value]) => `${name}=${value}`), ...command];
    writeFileSync(join(control, "job"), `cd ${shellQuote(cwd)} && exec /usr/bin/env -i ${words.map(shellQuote).join(" ")}\n`);
    execFileSync("/sbin/mkfs.ext4", ["-q", "-O", "^has_journal", "-E", "lazy_itable_init", join(control, "disk"), "32G"]);

    const qemu = spawn("setpriv", ["--pdeathsig", "KILL", "qemu-system-x86_64", ...qemuArguments(control, outDir, network)], {
      stdio: ["ignore", "ignore", "inherit", "pipe", "pipe", "pipe"],
      timeout: seconds * 1000,
      detached: true,
    });
    favour(qemu.pid);
    // No back-pressure: output still queued in the host when it powers off would be lost.
    qemu.stdio[3]?.on("data", (chunk) => process.stdout.write(chunk));
    qemu.stdio[4]?.on("data", (chunk) => process.stderr.write(chunk));
    // While a microVM runs, QEMU now and then loses the timer's interrupt, and all timers stop until another interrupt comes.
    const alarm = /** @type {import("node:net").Socket} */ (qemu.stdio.at(5)).on("error", () => {});
    const ringing = setInterval(() => alarm.write("\n"), ALARM_INTERVAL_MS);
    await exitStatus(qemu).finally(() => clearInterval(ringing));

    const read = (/** @type {string} */ name) => (existsSync(join(control, name)) ? readFileSync(join(control, name), "utf8") : "");
    if (read("status") !== "") return Number(read("status"));
    console.error(`The emulated host ended before its command did (its limit is ${seconds} s).\n${read("console").slice(-3000)}`);
    return DID_NOT_FINISH;
  } finally {
    rmSync(control, { recursive: true, force: true });
  }
}
