// Runs the guest scripts in namespaces of their own, so that nothing they signal, mount or leave
// behind belongs to this machine.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { guestScript } from "../../scripts/guest-script.mjs";
import { originalClient } from "./original";

vi.setConfig({ testTimeout: 120_000 });

const NAMES = ["admit", "status", "log", "read", "detach", "watch", "list", "kill", "remove"];
export const SCRIPTS = Object.fromEntries(NAMES.map((name) => [name, guestScript(`${name}.sh`)]));

export interface Flavour {
  name: string;
  shell: "dash" | "bash" | "busybox";
  /** Replaces the system's tools with busybox's applets, less these. */
  appletsWithout?: string[];
  /** Runs without any capability, as an ordinary user does. */
  user?: boolean;
}

export const FLAVOURS: Flavour[] = [
  { name: "dash", shell: "dash" },
  { name: "bash", shell: "bash" },
  { name: "busybox", shell: "busybox", appletsWithout: [] },
  { name: "dash, unprivileged, without setsid", shell: "dash", appletsWithout: ["setsid", "nohup", "tar"], user: true },
];

const which = (program: string) => realpathSync(execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim());
const BUSYBOX = which("busybox");
const NSENTER = which("nsenter");

export const until = (check: () => unknown) => vi.waitFor(check, { timeout: 60_000, interval: 20 });

interface CallOptions {
  env?: Record<string, string>;
  /** Keeps its capabilities whatever the flavour. */
  root?: boolean;
}

function installTools(bin: string, flavour: Flavour) {
  mkdirSync(bin);
  for (const program of new Set(["busybox", "setpriv", flavour.shell])) copyFileSync(which(program), join(bin, program));
  for (const applet of execFileSync(BUSYBOX, ["--list"], { encoding: "utf8" }).trim().split("\n")) {
    if (["busybox", "setpriv", ...(flavour.appletsWithout ?? [])].includes(applet)) continue;
    symlinkSync(applet === "sh" ? flavour.shell : "busybox", join(bin, applet));
  }
}

/** A guest that lasts for the current test. With `reaps: false` its init leaves zombies. */
export async function startGuest(flavour: Flavour, { reaps = true } = {}) {
  const home = mkdtempSync(join(tmpdir(), "guest-"));
  const bin = join(home, "bin");
  installTools(bin, flavour);
  const shell = join(bin, flavour.shell === "bash" ? "bash" : "sh");
  const stateDir = join(home, "state dir");
  const boot = [
    "mount -t tmpfs none /sys/fs/cgroup",
    ...(flavour.appletsWithout ? [`mount --bind ${bin} ${dirname(which("cat"))}`] : []),
    "echo ready",
    reaps ? "while :; do sleep 1000; done" : "exec sleep 1000",
  ].join(" && ");
  const init = spawn("unshare", ["-Urpf", "--mount-proc", "--kill-child", BUSYBOX, "sh", "-c", boot], { stdio: ["ignore", "pipe", "inherit"] });
  const closed = once(init, "close");
  onTestFinished(async () => {
    init.kill("SIGKILL");
    await closed;
    rmSync(home, { recursive: true, force: true, maxRetries: 10 });
  });
  await Promise.race([once(init.stdout, "data"), closed.then(() => Promise.reject(new Error("unshare failed")))]);

  /** Like the guest agent: a session for each call, which is over when both pipes have closed. */
  async function run(argv: string[], { env = {}, root = false }: CallOptions = {}) {
    const ns = `/proc/${init.pid}/ns`;
    const child = spawn(NSENTER, [
      `--user=${ns}/user`, `--mount=${ns}/mnt`, `--pid=${ns}/pid_for_children`, "--preserve-credentials", `--wd=${home}`,
      ...(flavour.user && !root ? [join(bin, "setpriv"), "--bounding-set=-all", "--inh-caps=-all"] : []),
      join(bin, "busybox"), "setsid", ...argv,
    ], { env: { PATH: "/usr/bin:/bin", ...env }, stdio: ["ignore", "pipe", "pipe"] });
    const [stdout, stderr, [code]] = await Promise.all([child.stdout.toArray(), child.stderr.toArray(), once(child, "close")]);
    return { code, stdout: Buffer.concat(stdout).toString(), stderr: Buffer.concat(stderr).toString() };
  }
  const call = (script: string, args: string[], options?: CallOptions) => run([shell, "-c", script, "any-name", ...args], options);
  const say = async (script: string, args: string[] = [], options?: CallOptions) => (await call(script, args, options)).stdout.trim();
  const dir = (id: string) => join(stateDir, id);
  const status = (id: string, proc = "/proc") => say(SCRIPTS.status, [dir(id), proc]);

  return {
    home, shell, stateDir, dir, call, say, status,
    original: originalClient(async (argv) => (await run(argv)).stdout, { stateDir, shell }),
    admit: (id: string, command: string, { script = SCRIPTS.admit, proc = "/proc", extra = [] as string[], env = {} } = {}) =>
      say(script, [command, dir(id), stateDir, shell, proc, ...extra], { env }),
    kill: (id: string, graceCs = 20) =>
      say(SCRIPTS.detach, [shell, "-c", SCRIPTS.kill, "msb-kill", dir(id), "/proc", "killed", String(graceCs)]),
    /** Waits for the run to be over, and gives the reason and the status. */
    outcome: async (id: string) => (await say(SCRIPTS.watch, [dir(id), "/proc", "6000", ".05"])).split("\n")[0].split(" ").slice(2).join(" "),
    settles: (id: string, expected: string) => until(async () => expect(await status(id)).toBe(expected)),
    read: (id: string, file: string) => readFileSync(join(dir(id), file), "utf8"),
    /** Writes a record by hand. */
    record(id: string, files: Record<string, string>) {
      mkdirSync(dir(id), { recursive: true });
      for (const [name, content] of Object.entries(files)) writeFileSync(join(dir(id), name), content);
    },
    /** Command lines of the live processes, but for init's and this call's. */
    async processes() {
      const listing = await say(`for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || { tr '\\0\\n' '  ' <$p/cmdline; echo; }; done`);
      return listing.split("\n").map((line) => line.trim()).filter((line) => line && !line.includes("sleep 1000"));
    },
  };
}

export type Guest = Awaited<ReturnType<typeof startGuest>>;

export const pidOf = (verdict: string) => verdict.split(" ")[1];

/** A command that goes on until the test makes the file `go`. */
export const GATE = "until [ -e go ]; do sleep .05; done";
export const openGate = (guest: Guest) => writeFileSync(join(guest.home, "go"), "");

/** `script` with `fault` run at the fail point of this name. */
export function failAt(script: string, point: string, fault: string): string {
  const line = `# Fail point: ${point}\n`;
  expect(script.split(line), line).toHaveLength(2);
  return script.replace(line, () => `${fault}\n`);
}
