// `buildImage` beside a launch, and beside Buildah alone in a guest of the same image.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { BUILDER, BUSYBOX } from "../testbed/images.mjs";
import { allowInsecureRegistry, startRegistry } from "../testbed/registry.mjs";
import { median, rounded } from "./stats.mjs";
import { timed } from "./work.mjs";

const SET_UP_AND_BUILD = readFileSync(new URL("../src/runtime/images/build.sh", import.meta.url), "utf8");
const UNCHANGED_SAMPLES = 15;

/** @param {string} folder @param {string} base */
function writeContext(folder, base) {
  for (let index = 0; index < 1000; index++) {
    mkdirSync(join(folder, `src/${index % 40}`), { recursive: true });
    writeFileSync(join(folder, `src/${index % 40}/${index}.txt`), randomBytes(2000).toString("hex"));
  }
  writeFileSync(join(folder, "Dockerfile"), `FROM ${base}\nCOPY src /src\nRUN cat /src/*/* | sha256sum >/sum\nUSER agent\n`);
}

/**
 * @param {import("@agent-relay/microsandbox").MicrosandboxBackend} backend
 * @param {number} rounds
 * @returns {Promise<import("./measuring.mjs").Row[]>}
 */
export async function measureBuilds(backend, rounds) {
  const [scratch, registry] = [mkdtempSync(join(tmpdir(), "bench-builds-")), await startRegistry()];
  const context = join(scratch, "context");
  process.env.XDG_STATE_HOME = join(scratch, "state");
  allowInsecureRegistry((process.env.MSB_HOME ??= join(scratch, "home")), registry.host);
  writeContext(context, registry.reference(BUSYBOX));
  const runtime = new MicrosandboxRuntime({ backend, image: BUSYBOX, homeDir: "/root", network: "none" });
  const options = { context, builderImage: BUILDER, push: backend === "local" ? undefined : `${registry.host}/built:1` };

  /** Buildah finds its context in place, pulls the base, and writes the image to its own disk. */
  async function aloneMs() {
    const handle = await runtime.launch({ image: BUILDER, memoryMiB: 2048 });
    const port = Number(registry.host.split(":")[1]);
    await Promise.all([runtime.uploadDirectory(handle, context, "/context"), runtime.exposeHostPort(handle, port, { guestPort: port })]);
    const env = { SCRIPT: SET_UP_AND_BUILD, REGISTRIES: `[[registry]]\nlocation = "${registry.host}"\ninsecure = true\n` };
    const ms = await timed(async () => {
      const { exitCode, output } = await runtime.exec(handle, 'sh -c "$SCRIPT" build "$REGISTRIES" oci:/build/image /context', { env });
      assert.equal(exitCode, 0, output);
    });
    await runtime.destroy(handle);
    return ms;
  }

  /** @type {number[][]} */
  const samples = [];
  for (let round = 0; round < rounds; round++) {
    const began = performance.now();
    const handle = await runtime.launch();
    const launchMs = performance.now() - began;
    await runtime.destroy(handle);
    samples.push([launchMs, await aloneMs(), await timed(() => runtime.buildImage({ ...options, cacheKey: `round ${round}` }))]);
  }
  await sleep(2100);
  const unchanged = [];
  for (let sample = 0; sample < UNCHANGED_SAMPLES; sample++) unchanged.push(await timed(async () => assert.ok((await runtime.buildImage({ ...options, cacheKey: "round 0" })).cached)));
  await Promise.all([runtime.close(), registry.close()]);
  rmSync(scratch, { recursive: true });

  const [launch, alone, build] = [0, 1, 2].map((column) => median(samples.map((sample) => sample[column])));
  const [place, share, ratio] = [backend === "local" ? "on a microVM" : "on the cloud", median(unchanged) / launch, (build - launch) / alone];
  return [
    { title: `An unchanged build of 1,000 files, ${place}`, result: `${rounded(median(unchanged))} ms: ${rounded(share)} of a launch`, target: "0.1 at most", isMet: share <= 0.1 },
    {
      title: `A first build of them, ${place}`,
      result: `${rounded(build)} ms: a launch of ${rounded(launch)} ms, and ${rounded(ratio)}× Buildah's own ${rounded(alone)} ms`,
      target: "1.25× at most",
      isMet: ratio <= 1.25,
    },
  ];
}
