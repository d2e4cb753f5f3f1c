// node examples/two-fixes/main.mjs
// Tries two fixes side by side from one checkpoint, and brings home the one whose tests pass.
// SANDBOX_IMAGE must have Python and pytest.

import { execFileSync } from "node:child_process";
import { appendFileSync, cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createRuntime } from "../runtime-options.mjs";

const FIXES = { "round to even": "round(cents / 2)", "round half up": "(cents + 1) // 2" };
const PLACE = { cwd: "/srv/project" };

const repository = mkdtempSync(join(tmpdir(), "two-fixes-"));
/** @param {string[]} args */
const git = (...args) => execFileSync("git", ["-c", "user.name=example", "-c", "user.email=example@example.test", ...args], { cwd: repository, encoding: "utf8" });
cpSync(new URL("project", import.meta.url), repository, { recursive: true });
writeFileSync(join(repository, ".gitignore"), "__pycache__/\n");
git("init", "--quiet");
git("add", "--all");
git("commit", "--quiet", "--message", "Split a bill");

const runtime = createRuntime();
const pool = runtime.createPool({ labels: { example: "two-fixes" }, size: 2, maxSize: 2 });
try {
  const leases = await Promise.all([pool.acquire(), pool.acquire()]);
  const [first, second] = leases.map(({ handle }) => runtime.workspace(handle, PLACE));
  await runtime.uploadDirectory(leases[0].handle, repository, PLACE.cwd);
  const before = await first.checkpoint({ name: "before-the-fix" });
  await first.copyTo(second, { checkpoint: before });

  const attempts = Object.entries(FIXES).map(async ([name, newText], index) => {
    const workspace = [first, second][index];
    await workspace.edit("price.py", { oldText: "cents // 2", newText });
    const { exitCode } = await workspace.run("python3 -m pytest -q");
    return { name, workspace, passes: exitCode === 0 };
  });
  // Meanwhile, someone works on the host.
  appendFileSync(join(repository, "README.md"), "The odd cent is paid by the first half.\n");

  const results = await Promise.all(attempts);
  for (const { name, passes } of results) console.log(`${name}: the tests ${passes ? "pass" : "fail"}`);
  const winner = results.find(({ passes }) => passes);
  if (!winner) throw new Error("Neither fix works");
  const { changes } = await winner.workspace.applyTo(repository, { since: before });
  console.log(`Applied: ${changes.map(({ kind, path }) => `${kind} ${path}`).join(", ")}`);
  console.log(`The host's repository has changes in:\n${git("status", "--short").trimEnd()}`);
  await Promise.all(leases.map((lease) => lease.release()));
} finally {
  await pool.destroy();
  await runtime.close();
  rmSync(repository, { recursive: true });
}
