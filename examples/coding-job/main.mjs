// node examples/coding-job/main.mjs [REPOSITORY] [--patch FILE] [--test COMMAND] [--out FOLDER]
// One worker uploads a repository, patches it, starts its tests and dies. Another collects the job.

import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { runtime } from "./job.mjs";

/** @param {string} name */
const besideThis = (name) => fileURLToPath(new URL(name, import.meta.url));

/**
 * A folder that is no repository yet is committed in a copy, since its tests may expect one.
 * @param {string} folder
 * @returns {string}
 */
function asRepository(folder) {
  if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory()) throw new Error(`${folder} is not a folder`);
  const git = statSync(join(folder, ".git"), { throwIfNoEntry: false });
  if (git?.isDirectory()) return folder;
  if (git) throw new Error(`${folder} is a worktree or a submodule, whose history lies elsewhere. Name a clone of it`);

  const copy = mkdtempSync(join(tmpdir(), "coding-job-"));
  process.on("exit", () => rmSync(copy, { recursive: true, force: true }));
  cpSync(`${folder}/`, copy, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });
  const settings = ["user.name=coding-job", "user.email=", "commit.gpgSign=false", "core.autocrlf=false"].flatMap((setting) => ["-c", setting]);
  for (const args of [["init", "-q"], ["add", "--all"], ["commit", "-q", "--allow-empty", "--no-verify", "-m", "Start"]]) {
    execFileSync("git", [...settings, ...args], { cwd: copy });
  }
  return copy;
}

/**
 * @param {string} script
 * @param {string[]} args
 * @returns {Promise<number | string>} its exit code, or the signal that it died of
 */
async function worker(script, ...args) {
  const [code, signal] = await once(spawn(process.execPath, [besideThis(script), ...args], { stdio: "inherit" }), "exit");
  return signal ?? code;
}

/** @returns {Promise<number>} the exit status, which is the tests' own if they ran */
async function main() {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { patch: { type: "string" }, test: { type: "string" }, out: { type: "string" } },
  });
  if (positionals.length > 1) throw new Error(`Name one repository, not ${positionals.length}. Put a path or a command with spaces in quotes`);
  const repository = asRepository(positionals[0] ?? besideThis("project"));
  const patch = values.patch ?? (positionals.length === 0 ? besideThis("fix.patch") : "");
  if (patch && !statSync(patch, { throwIfNoEntry: false })) throw new Error(`There is no patch at ${patch}`);
  const testCommand = values.test ?? 'python3 -m pytest --junitxml="$REPORT"';
  const results = values.out ?? mkdtempSync(join(tmpdir(), "coding-job-results-"));
  mkdirSync(results, { recursive: true });

  const name = `coding-job-${randomUUID().slice(0, 8)}`;
  // Ctrl-C ends the worker, and this process then cleans up.
  process.on("SIGINT", () => {});
  try {
    if ((await worker("submit.mjs", name, repository, testCommand, patch)) !== "SIGKILL") return 1;
    const ended = await worker("collect.mjs", name, results);
    if (!values.out) console.log(`The results are in ${results}`);
    return typeof ended === "number" ? ended : 1;
  } finally {
    const left = await runtime.getById(name, { owned: true });
    if (left) await runtime.destroy(left);
  }
}

process.exitCode = await main().catch((error) => {
  console.error(error.message);
  return 1;
});
