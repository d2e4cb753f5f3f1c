// Follows docs/tutorial.md as its reader would: makes the project, saves the program, kills it and runs it again.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

/**
 * @typedef {object} Telling
 * @property {[string | RegExp, string][]} [changes] to the page's text, for a machine with no internet
 * @property {(line: string) => void} [onLine]
 */

const PAGE = new URL("../docs/tutorial.md", import.meta.url);
const AUTHOR = { GIT_AUTHOR_NAME: "tutorial", GIT_AUTHOR_EMAIL: "tutorial@example.test", GIT_COMMITTER_NAME: "tutorial", GIT_COMMITTER_EMAIL: "tutorial@example.test" };
const KILL_AFTER_MS = 3000;

/** @param {string} page @param {string} language */
const blocksOf = (page, language) => [...page.matchAll(new RegExp(`^\`\`\`${language}\\n([^]*?)^\`\`\``, "gm"))].map(([, code]) => code).join("\n");

/** @returns {string} what the page says that the second process prints */
export const promisedOutput = () => blocksOf(readFileSync(PAGE, "utf8"), "text");

/**
 * The changes that build from this base with this builder.
 * @param {string} base
 * @param {object} buildOptions
 * @returns {[string, string][]}
 */
export const buildingFrom = (base, buildOptions) => [
  ["FROM python:3.13-slim", `FROM ${base}\nUSER root`],
  ['buildImage({ context: "./project",', `buildImage({ context: "./project", ...${JSON.stringify(buildOptions)},`],
];

/**
 * @param {string} folder an empty one, from which the package can be imported
 * @param {Telling} [telling]
 * @returns {Promise<string>} what the second process printed
 */
export async function followTutorial(folder, { changes = [], onLine = () => {} } = {}) {
  let page = readFileSync(PAGE, "utf8").replaceAll("\r\n", "\n");
  for (const [from, to] of changes) {
    const changed = page.replace(from, () => to);
    assert.notEqual(changed, page, `The tutorial no longer has ${from}`);
    page = changed;
  }
  execFileSync("sh", ["-ec", blocksOf(page, "sh")], { cwd: folder, env: { ...process.env, ...AUTHOR } });
  writeFileSync(join(folder, "job.mjs"), blocksOf(page, "js"));

  /** @param {string} [fatalLine] */
  async function run(fatalLine) {
    onLine("$ node job.mjs");
    const child = spawn(process.execPath, ["job.mjs"], { cwd: folder, stdio: ["ignore", "pipe", "inherit"] });
    const ended = once(child, "close");
    let printed = "";
    for await (const line of createInterface(child.stdout)) {
      printed += `${line}\n`;
      onLine(line);
      if (fatalLine && line.startsWith(fatalLine)) setTimeout(() => child.kill("SIGKILL"), KILL_AFTER_MS);
    }
    const [code, signal] = await ended;
    assert.equal(signal ?? code, fatalLine ? "SIGKILL" : 0, "The tutorial's program has failed");
    return printed;
  }
  await run("Turn 2");
  onLine("(killed with SIGKILL)");
  return await run();
}
