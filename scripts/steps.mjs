// Runs named commands, and ends the process with a summary of how each went.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

/** @typedef {{ name: string, command: string[], env?: Record<string, string> }} Step */
/** @typedef {{ name: string, passed: boolean, seconds: number }} Outcome */

const cwd = fileURLToPath(new URL("..", import.meta.url));

/** A program from a dev dependency. @param {string} script @param {string[]} args @returns {string[]} */
export const tool = (script, ...args) => [process.execPath, `node_modules/${script}`, ...args];

/** Each line of output carries the step's name, since steps may run side by side. @param {Step} step @returns {Promise<Outcome>} */
async function run({ name, command: [program, ...args], env }) {
  const start = performance.now();
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"] });
  for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", (line) => console.log(`[${name}] ${line}`));
  child.on("error", (error) => console.log(`[${name}] ${error.message}`));
  const code = await new Promise((resolve) => child.on("close", resolve));
  return { name, passed: code === 0, seconds: Math.round((performance.now() - start) / 1000) };
}

/** Lanes run side by side, and a lane's steps in order. A failure stops nothing. @param {Step[][]} lanes @returns {Promise<void>} */
export async function runLanes(...lanes) {
  /** @type {Outcome[]} */
  const outcomes = [];
  await Promise.all(
    lanes.map(async (steps) => {
      for (const step of steps) outcomes.push(await run(step));
    }),
  );
  console.log();
  for (const { name, passed, seconds } of outcomes) console.log(`${passed ? "ok    " : "FAILED"} ${name} (${seconds} s)`);
  const failed = outcomes.filter((outcome) => !outcome.passed).length;
  console.log(`${outcomes.length - failed} passed, ${failed} failed`);
  process.exitCode = failed === 0 ? 0 : 1;
}
