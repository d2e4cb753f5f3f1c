import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { buildingFrom, followTutorial, promisedOutput } from "../../scripts/tutorial.mjs";
import { DEBIAN } from "../../testbed/images.mjs";
import { checkout } from "../../testbed/setup.mjs";
import { buildSite } from "../support/builds";

test("the tutorial does what its page says", async (context) => {
  const { cloud, registry, defaults, creates } = await buildSite(context, { registry: { images: [DEBIAN] } });
  const folder = mkdtempSync(join(checkout, "target/tutorial-"));
  context.onTestFinished(() => rmSync(folder, { recursive: true }));
  const changes = [...buildingFrom(registry.reference(DEBIAN), defaults), ['backend: "local"', `backend: ${JSON.stringify(cloud.backend)}`]];

  expect(await followTutorial(folder, { changes })).toBe(promisedOutput());
  expect(readFileSync(join(folder, "project/CHANGES.md"), "utf8")).toBe("The first half pays the odd cent.\n");
  expect(execFileSync("git", ["status", "--short"], { cwd: join(folder, "project"), encoding: "utf8" })).toBe(" M price.py\n?? CHANGES.md\n");
  expect([(await creates()).length, await cloud.sandboxes()]).toEqual([2, []]);
});
