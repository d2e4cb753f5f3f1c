// Runs a command, and checks what it left behind in its microsandbox home.
import { execFileSync, spawn } from "node:child_process";
import { readFileSync, readdirSync } from "node:fs";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { exitStatus } from "./child.mjs";

/** An attached microVM takes a few seconds to shut down after its owner exits. */
const GRACE_MS = 10_000;

/**
 * Each live process, with the text in which it may name a home.
 * @returns {{ pid: string, program: string, text: string }[]}
 */
export function processes() {
  if (process.platform === "linux") {
    return readdirSync("/proc").filter((pid) => /^\d+$/.test(pid)).flatMap((pid) => {
      try {
        const commandLine = readFileSync(`/proc/${pid}/cmdline`, "utf8");
        const program = basename(commandLine.split("\0")[0]);
        return program === "msb" ? [{ pid, program, text: commandLine + readFileSync(`/proc/${pid}/environ`, "utf8") }] : [];
      } catch {
        return []; // It exited, or is another user's.
      }
    });
  }
  const [lister, ...args] = process.platform === "win32"
    ? ["powershell", "-NoProfile", "-Command", 'Get-CimInstance Win32_Process | % { "$($_.ProcessId) $($_.Name) $($_.CommandLine)" }']
    : ["ps", "-axwwE", "-o", "pid=,ucomm=,command="];
  return execFileSync(lister, args, { encoding: "utf8", maxBuffer: 1 << 26 }).split("\n").map((text) => {
    const [pid, program = ""] = text.trim().split(/\s+/);
    return { pid, program: basename(program, ".exe"), text };
  });
}

/**
 * Describes the sandbox records and live `msb` processes of a home, and removes the sandboxes.
 * @param {string} home
 * @param {(...args: string[]) => string} msb runs `msb` on that home
 * @returns {Promise<string[]>}
 */
async function sweepLeftovers(home, msb) {
  const live = () => processes().filter(({ program, text }) => program === "msb" && text.includes(home));
  const deadline = Date.now() + GRACE_MS;
  while (live().length > 0 && Date.now() < deadline) await sleep(200);

  const found = live().map(({ pid }) => `msb process ${pid}`);
  for (const name of msb("list", "--quiet").split(/\s+/).filter(Boolean)) {
    try {
      msb("remove", "--force", name);
      found.push(`sandbox ${name}`);
    } catch {
      found.push(`sandbox ${name} (which could not be removed)`);
    }
  }
  return found;
}

/**
 * @param {string[]} command
 * @param {string} cwd
 * @param {NodeJS.ProcessEnv & { MSB_HOME: string, TESTBED_MSB: string }} env
 * @returns {Promise<number>} the command's exit status; 1 if it succeeded but left something
 */
export async function runAndSweep([program, ...args], cwd, env) {
  const status = await exitStatus(spawn(program, args, { cwd, env, stdio: "inherit" })).catch((error) => {
    console.error(`Cannot run ${program}: ${error.message}`);
    return 127;
  });
  const leftovers = await sweepLeftovers(env.MSB_HOME, (...words) => execFileSync(env.TESTBED_MSB, words, { env, encoding: "utf8" }));
  if (leftovers.length === 0) return status;
  console.error(`The command left behind: ${leftovers.join(", ")}`);
  return status || 1;
}
