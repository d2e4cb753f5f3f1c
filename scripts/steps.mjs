// Runs named commands, and ends the process with a summary of how each went.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

/**
 * @typedef {object} Step
 * @property {string} name
 * @property {string[]} command
 * @property {Record<string, string>} [env]
 * @property {(lines: string[]) => string[] | undefined} [secondTry] from a failure's output, the command that decides instead
 */
/** @typedef {{ name: string, passed: boolean, seconds: number, lines: string[], wasTriedAgain?: boolean }} Outcome */

const FAILURE_LINES = 40;
const SUMMARY_LINES = 12;
const cwd = fileURLToPath(new URL("..", import.meta.url));

/** A program from a dev dependency. @param {string} script @param {string[]} args @returns {string[]} */
export const tool = (script, ...args) => [process.execPath, `node_modules/${script}`, ...args];

/** Each line of output carries the step's name, since steps may run side by side. @param {Step} step @returns {Promise<Outcome>} */
async function run({ name, command: [program, ...args], env }) {
  const start = performance.now();
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "pipe"] });
  /** @type {string[]} */
  const lines = [];
  /** @param {string} line */
  const print = (line) => console.log((lines[lines.length] = `[${name}] ${line}`));
  for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", print);
  child.on("error", (error) => print(error.message));
  const code = await new Promise((resolve) => child.on("close", resolve));
  return { name, passed: code === 0, seconds: Math.round((performance.now() - start) / 1000), lines };
}

/** The outcome keeps the lines of the first try too. @param {Step} step @returns {Promise<Outcome>} */
async function runWithSecondTry(step) {
  const first = await run(step);
  const command = first.passed ? undefined : step.secondTry?.(first.lines);
  if (!command) return first;
  const second = await run({ ...step, command });
  return { ...second, seconds: first.seconds + second.seconds, lines: [...second.lines, ...first.lines], wasTriedAgain: true };
}

/** Each failed test and the first line of its error. @param {string[]} lines @returns {string[]} */
const failuresIn = (lines) => lines.filter((line, index) => [line, lines[index - 1] ?? ""].some((text) => text.includes(" FAIL ")));

/** Rounds run in order, a round's lanes side by side, and a lane's steps in order. A failure stops nothing. @param {Step[][][]} rounds @returns {Promise<void>} */
export async function runLanes(...rounds) {
  /** @type {Outcome[]} */
  const outcomes = [];
  for (const lanes of rounds) {
    await Promise.all(
      lanes.map(async (steps) => {
        for (const step of steps) outcomes.push(await runWithSecondTry(step));
      }),
    );
  }
  // Once more, since other steps' output has buried it.
  for (const { lines } of outcomes.filter(({ passed }) => !passed)) {
    const first = lines.findIndex((line) => / FAIL |^\S+ failures:/.test(line));
    console.log(`\n${(first < 0 ? lines.slice(-FAILURE_LINES) : lines.slice(first, first + FAILURE_LINES)).join("\n")}`);
  }
  console.log();
  for (const { name, passed, seconds, lines, wasTriedAgain } of outcomes) {
    console.log(`${passed ? "ok    " : "FAILED"} ${name} (${seconds} s${wasTriedAgain ? ", with a second try" : ""})`);
    for (const line of failuresIn(lines).slice(0, SUMMARY_LINES)) console.log(`       ${line}`);
  }
  const failed = outcomes.filter((outcome) => !outcome.passed).length;
  console.log(`${outcomes.length - failed} passed, ${failed} failed`);
  process.exitCode = failed === 0 ? 0 : 1;
}
