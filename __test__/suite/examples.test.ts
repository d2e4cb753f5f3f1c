import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { BUSYBOX, isLocal, runtimeOptions, tempFolder } from "../support/sandboxes";

/** Runs an example as a user would. It must exit with 0. */
async function runExample(name, ...args) {
  const { url, apiKey } = isLocal ? {} : runtimeOptions().backend;
  const env = { ...process.env, SANDBOX_IMAGE: BUSYBOX, SANDBOX_API_URL: url, SANDBOX_API_KEY: apiKey };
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
