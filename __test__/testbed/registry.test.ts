import { execFile, execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { BUSYBOX, SMALL_IMAGES } from "../../testbed/images.mjs";
import { allowInsecureRegistry, startRegistry } from "../../testbed/registry.mjs";
import { ensureMsb } from "../../testbed/setup.mjs";

vi.setConfig({ testTimeout: 120_000 });

async function setUp(options = {}) {
  const registry = await startRegistry(options);
  const home = mkdtempSync(join(tmpdir(), "msb-"));
  onTestFinished(async () => {
    await registry.close();
    rmSync(home, { recursive: true });
  });
  allowInsecureRegistry(home, registry.host);
  const env = { HOME: home, MSB_HOME: home, REGISTRY_PASSWORD: "sesame" };
  const pull = (image: string) => promisify(execFile)(ensureMsb(), ["pull", registry.reference(image)], { env });
  const images = () => execFileSync(ensureMsb(), ["image", "list", "--quiet"], { env, encoding: "utf8" }).trim().split("\n");
  return { registry, home, pull, images };
}

test("msb pulls every image, and is told of one that is missing", async () => {
  const { registry, pull, images } = await setUp();
  for (const image of SMALL_IMAGES) await pull(image);
  expect(images().toSorted()).toEqual(SMALL_IMAGES.map(registry.reference).toSorted());
  await expect(pull("local/none:1")).rejects.toThrow(/manifest unknown|not found/i);
});

test("a private registry needs its credentials", async () => {
  const { registry, home, pull, images } = await setUp({ auth: { username: "ali", password: "sesame" } });
  await expect(pull(BUSYBOX)).rejects.toThrow(/authori[sz]ed/i);

  const file = join(home, "config.json");
  const config = JSON.parse(readFileSync(file, "utf8"));
  config.registries.hosts[registry.host].auth = { username: "ali", password_env: "REGISTRY_PASSWORD" };
  writeFileSync(file, JSON.stringify(config));
  await pull(BUSYBOX);
  expect(images()).toEqual([registry.reference(BUSYBOX)]);
});

test("a chunk delay slows a pull", async () => {
  const { pull } = await setUp({ chunkDelayMs: 200 });
  const start = performance.now();
  await pull(BUSYBOX);
  expect(performance.now() - start).toBeGreaterThan(2000);
});
