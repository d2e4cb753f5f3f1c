// Times each piece of work on each side, in turn, on one sandbox.
//
//   node bench/compare.mjs FILE BACKEND_JSON WORK...

import { fork } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { connectCloud } from "../testbed/cloud/index.mjs";
import { BUSYBOX, DEBIAN } from "../testbed/images.mjs";
import { LABELS, ROUNDS, WORK } from "./work.mjs";

/** Only this package's side would notice a guest that has frozen. */
const LONGEST_TURN_MS = 180_000;

/** @param {string} name @param {import("./work.mjs").Setting} setting */
async function startSide(name, setting) {
  const child = fork(new URL("side-process.mjs", import.meta.url), [name, JSON.stringify(setting)]);
  const exited = new AbortController();
  child.on("exit", (code) => exited.abort(new Error(`The ${name} side ended with ${code}`)));
  async function answer() {
    const timer = setTimeout(() => exited.abort(new Error(`The ${name} side gave no answer in ${LONGEST_TURN_MS} ms`)), LONGEST_TURN_MS);
    return (await once(child, "message", { signal: exited.signal }).finally(() => clearTimeout(timer)))[0];
  }
  await answer();
  return {
    /** @param {string} work @returns {Promise<Record<string, number>[]>} */
    round: (work) => (child.send(work), answer()),
    end: () => child.kill(),
  };
}

const [file, backendJson, ...chosen] = process.argv.slice(2);
const backend = JSON.parse(backendJson);
const place = backend === "local" ? "microvm" : "cloud";
/** By work, and then by side. @type {Record<string, Record<string, number[]>>} */
const samples = {};

/** @param {string} image @param {string[]} names */
async function compareOn(image, names) {
  if (names.length === 0) return;
  const runtime = new MicrosandboxRuntime({ backend, image, homeDir: "/root", user: "root" });
  const handle = await runtime.launch({ labels: LABELS });
  /** @type {Record<string, Awaited<ReturnType<typeof startSide>>>} */
  const sides = {};
  try {
    const live = { ...(await runtime.startExec(handle, "sleep 86400", { sessionId: "live" })), exitCode: null };
    const ended = { ...(await runtime.startExec(handle, "exit 3", { sessionId: "ended" })), ...(await runtime.getRun(handle, "ended").wait()) };
    for (const name of names) {
      const { title, isNew, hasProbe, mbitPerS = 0 } = WORK[name];
      console.error(`  ${title}`);
      if (place === "cloud") await (await connectCloud(backend.url)).setBandwidth(mbitPerS);
      const turns = ["ours", "best", ...(isNew ? [] : ["original"]), ...(hasProbe && place === "microvm" ? ["probe"] : [])];
      for (const side of turns) sides[side] ??= await startSide(side, { backend, image, sandbox: handle.id, live, ended });
      for (let round = 0; round < ROUNDS; round++) {
        // The order alternates, so that no side always has another's warm caches.
        for (const side of turns.reverse()) {
          for (const [work, ms] of (await sides[side].round(name)).flatMap(Object.entries)) ((samples[work] ??= {})[side] ??= []).push(ms);
        }
      }
      writeFileSync(resolve(process.env.TESTBED_OUT ?? ".", file), JSON.stringify(samples));
    }
  } finally {
    for (const side of Object.values(sides)) side.end();
    await runtime.destroy(handle);
  }
}

const names = chosen.filter((name) => WORK[name].sample && WORK[name].target[place]);
await compareOn(BUSYBOX, names.filter((name) => !WORK[name].mbitPerS));
await compareOn(DEBIAN, names.filter((name) => WORK[name].mbitPerS));
