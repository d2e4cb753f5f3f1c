import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { BUSYBOX, DEBIAN, isLocal, isNative, runtimeOptions, tempFolder } from "../support/sandboxes";

/** Runs an example as a user would. It must exit with 0. */
async function runExample(name, ...args) {
  const { url, apiKey } = isLocal ? {} : runtimeOptions().backend;
  const env = { ...process.env, SANDBOX_IMAGE: ["claude-session", "python-repl", "two-fixes"].includes(name) ? DEBIAN : BUSYBOX, SANDBOX_API_URL: url, SANDBOX_API_KEY: apiKey };
  const main = fileURLToPath(new URL(`../../examples/${name}/main.mjs`, import.meta.url));
  return (await promisify(execFile)(process.execPath, [main, ...args], { env })).stdout;
}

test("resume-output: a second worker picks up the output where the killed one stopped", async () => {
  const [story, log] = (await runExample("resume-output")).split("The log:\n");
  expect(story).toMatch(/^\[first\] started the job, reading from byte 0\n/);
  expect(story).toMatch(/\[first\] died of SIGKILL\n\[second\] adopted the job, reading from byte [1-9]\d+\n/);
  expect(story).toMatch(/\[second\] the job exited with code 0\n$/);
  expect(log).toBe(Array.from({ length: 8 }, (_, index) => `step ${index + 1} of 8\n`).join(""));
});

test("warm-lease: a project's tests run in a leased sandbox with no network, and their results come back", async () => {
  const results = tempFolder();
  const output = await runExample("warm-lease", results);
  const report = readFileSync(join(results, "report.txt"), "utf8");
  expect(report).toBe("ok: lowers the case\nok: joins words\nok: trims the ends\nok: has no route to a network\n");
  expect(output).toContain(`with token 1\n${report}the tests exited with code 0`);
});

test.skipIf(!isNative)("python-repl: a second driver repeats the conversation, and each turn has run once", async () => {
  expect((await runExample("python-repl")).split("\n")).toEqual([
    ">>> total = 40; total",
    "40",
    "The first driver died of SIGKILL",
    ">>> total = 40; total  # sent before",
    "40",
    ">>> total += 2; total  # sent before",
    "42",
    ">>> f'the total is still {total}'",
    "'the total is still 42'",
    "",
  ]);
});

// It takes minutes under emulation, so no step runs it on a microVM.
test.skipIf(!isNative)("claude-session: a second driver finishes the turn of the killed one, and each tool has run once", async () => {
  const lines = (await runExample("claude-session")).replaceAll(/ >>\S+/g, "").split("\n");
  expect(lines.slice(0, 3)).toEqual(["[first] was asked to allow: echo one", "[first] was asked to allow: echo two", "[first] died of SIGKILL"]);
  expect(lines.slice(-5)).toEqual(["[second] was asked to allow: echo three", "[second] got the result: All three are written.", "The file has: one two three", "Records left: 0", ""]);
}, 1_800_000);

test.skipIf(!isNative)("two-fixes: the fix whose tests pass comes home, beside the host's own edit", async () => {
  expect((await runExample("two-fixes")).split("\n")).toEqual([
    "round to even: the tests fail",
    "round half up: the tests pass",
    "Applied: modified price.py",
    "The host's repository has changes in:",
    " M README.md",
    " M price.py",
    "",
  ]);
}, 900_000);
