// Times each piece of work on both sides, in turn, on one sandbox.
//
//   node bench/compare.mjs FILE BACKEND_JSON [WORK...]

import { fork } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { BUSYBOX } from "../testbed/images.mjs";
import { LABELS, WORK } from "./work.mjs";

/** @param {string} name @param {import("./work.mjs").Setting} setting */
async function startSide(name, setting) {
  const child = fork(new URL("side-process.mjs", import.meta.url), [name, JSON.stringify(setting)]);
  const exited = new AbortController();
  child.on("exit", (code) => exited.abort(new Error(`The ${name} side ended with ${code}`)));
  const answer = async () => (await once(child, "message", { signal: exited.signal }))[0];
  await answer();
  return {
    /** @param {string} work @returns {Promise<number[]>} */
    round: (work) => (child.send(work), answer()),
    end: () => child.kill(),
  };
}

const [file, backendJson, ...chosen] = process.argv.slice(2);
const backend = JSON.parse(backendJson);
const runtime = new MicrosandboxRuntime({ backend, image: BUSYBOX, homeDir: "/root" });
const handle = await runtime.launch({ labels: LABELS });
/** @type {Record<string, Awaited<ReturnType<typeof startSide>>>} */
const sides = {};
try {
  const run = await runtime.startScript(handle, { command: "sleep 86400", sessionId: "bench" });
  for (const name of ["sdk", "ours"]) sides[name] = await startSide(name, { backend, image: BUSYBOX, sandbox: handle.id, run });

  /** @type {Record<string, Record<string, number[]>>} */
  const samples = {};
  for (const name of Object.keys(WORK).filter((work) => chosen.length === 0 || chosen.includes(work))) {
    if (backend === "local" && !WORK[name].target.microvm) continue;
    console.error(`  ${WORK[name].title}`);
    samples[name] = { sdk: [], ours: [] };
    for (let round = 0; round < WORK[name].rounds; round++) {
      // Going first alternates, so that neither side always has the other's warm caches.
      for (const side of round % 2 ? ["ours", "sdk"] : ["sdk", "ours"]) samples[name][side].push(...(await sides[side].round(name)));
    }
  }
  writeFileSync(resolve(process.env.TESTBED_OUT ?? ".", file), JSON.stringify(samples));
} finally {
  for (const side of Object.values(sides)) side.end();
  await runtime.destroy(handle);
}
