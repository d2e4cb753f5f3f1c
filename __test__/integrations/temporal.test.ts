import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { privateCloud } from "../support/private-cloud";
import { DEBIAN, tempFolder } from "../support/sandboxes";

test("on a real Temporal server, 20 jobs outlive a killed worker: each has its effect once, and its whole output", async (context) => {
  const [{ cloud }, folder] = [await privateCloud(context), tempFolder()];
  const env = { ...process.env, SANDBOX_IMAGE: DEBIAN, SANDBOX_API_URL: cloud.url, SANDBOX_API_KEY: cloud.apiKey };
  const main = fileURLToPath(new URL("../../examples/temporal/main.js", import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [main, "20", folder], { env, signal: context.signal });

  expect(stdout.match(/^job \d+: exit code 0, .* side effects 1,/gm)).toHaveLength(20);
  expect(stdout).toMatch(/^killed a worker[^]*attempt 2 from byte [1-9]/);
  const whole = Array.from({ length: 12 }, (_, step) => `step ${step + 1}\n`).join("");
  expect(readdirSync(folder).map((name) => readFileSync(join(folder, name), "utf8"))).toEqual(Array(20).fill(whole));
  expect(await cloud.sandboxes()).toEqual([]);
}, 600_000);
