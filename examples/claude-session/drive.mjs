// Starts a driver, and may kill it.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

/**
 * @param {string[]} args the driver's
 * @param {object} [options]
 * @param {(event: any, count: number) => number | undefined} [options.killAfterMs] is asked after each event, and at the start with none
 * @param {NodeJS.ProcessEnv} [options.env]
 * @returns {Promise<{ events: any[], code: number | null, signal: NodeJS.Signals | null }>}
 */
export async function drive(args, { killAfterMs = () => undefined, env } = {}) {
  const driver = spawn(process.execPath, [fileURLToPath(new URL("driver.mjs", import.meta.url)), ...args], { env, stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(driver, "close");
  /** @type {any[]} */
  const events = [];
  function planKill() {
    const ms = killAfterMs(events.at(-1), events.length);
    if (ms !== undefined) setTimeout(() => driver.kill("SIGKILL"), ms).unref();
  }
  planKill();
  for await (const line of createInterface({ input: driver.stdout })) {
    events.push(JSON.parse(line));
    planKill();
  }
  const [code, signal] = await ended;
  return { events, code, signal };
}
