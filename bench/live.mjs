// The measures of live processes, interactive runs and waiting.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { cloud, collect, extraMemory, GIB, MIB, roundTrips, runtime, withSandbox } from "./measuring.mjs";
import { RTT_MS } from "./report.mjs";
import { median, rounded } from "./stats.mjs";
import { ROUNDS, timed } from "./work.mjs";

/** @typedef {import("./measuring.mjs").Row} Row @typedef {{ id: string }} Handle */

/** @param {Handle} handle */
const agentPid = async (handle) => (await cloud.sandboxes()).find(({ name }) => name === handle.id)?.pid;

/** Adds the agent's growth, and the slowest of the calls made meanwhile. @param {Handle} handle @param {string} title @param {() => Promise<void>} work @returns {Promise<Row>} */
async function backPressure(handle, title, work) {
  const pid = await agentPid(handle);
  const peakMiB = () => Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;
  const [before, done] = [peakMiB(), new AbortController()];
  let slowestMs = 0;
  const asking = (async () => {
    for (; !done.signal.aborted; await sleep(250)) slowestMs = Math.max(slowestMs, await timed(() => runtime.exec(handle, "true")));
  })();
  const row = await extraMemory(title, work).finally(() => done.abort());
  await asking;
  const agentMiB = peakMiB() - before;
  const result = `${row.result}. The agent: ${rounded(agentMiB)} MiB more. The slowest other call: ${rounded(slowestMs)} ms`;
  return { title, result, target: "under 64 MiB each", isMet: row.isMet && agentMiB < 64 };
}

/** Processor time so far of this process, of the relay, and of the guest's processes and those that they reaped. @param {Handle} handle */
async function processorMs(handle) {
  const agent = await agentPid(handle);
  const guest = readlinkSync(`/proc/${agent}/ns/pid`);
  let ticks = 0;
  for (const pid of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      if (![process.pid, Number(process.argv[4])].includes(Number(pid)) && readlinkSync(`/proc/${pid}/ns/pid`) !== guest) continue;
      const times = readFileSync(`/proc/${pid}/stat`, "utf8").replace(/.*\) /s, "").split(" ").slice(11, 15);
      ticks += times.reduce((sum, time) => sum + Number(time), 0);
    } catch {
      // It has gone, or is another user's.
    }
  }
  return ticks * 10;
}

/** @param {Handle} handle @param {string} command */
async function interactiveRun(handle, command) {
  const { sessionId } = await runtime.startScript(handle, { command, interactive: true });
  return runtime.getRun(handle, sessionId);
}

/** @type {Record<string, () => Promise<Row>>} */
export const LIVE_MEASURES = {
  keystroke: withSandbox(async (handle) => {
    const { sessionId } = await runtime.startExec(handle, "cat", { tty: { cols: 80, rows: 24 } });
    const child = runtime.getRun(handle, sessionId).attach();
    const press = () => timed(() => Promise.all([once(child.stdout, "data"), child.stdin.write("k")]));
    // About 20 keys in a second, as a held key gives.
    const times = await collect(100, async () => (await sleep(30), press()));
    await child.detach();
    return roundTrips("A keystroke's echo in an attached terminal", times.slice(1), 1.5);
  }),

  echo: withSandbox(async (handle) => {
    const child = runtime.spawn(handle, "cat");
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    const echo = () => (child.stdin.write("ping\n"), lines.next());
    const times = await collect(200, () => timed(echo, ({ value }) => assert.equal(value, "ping")));
    await child[Symbol.asyncDispose]();
    return roundTrips("A line echoed through `spawn`", times, 1.3);
  }),

  answer: withSandbox(async (handle) => {
    const run = await interactiveRun(handle, "cat");
    const answers = run.text({ follow: true });
    const turn = () => Promise.all([answers.next(), run.write("ping\n")]);
    const times = await collect(200, () => timed(turn, ([{ value }]) => assert.equal(value?.data, "ping\n")));
    await answers.return();
    return roundTrips("From a durable `write` to its answer in a following `output`", times, 3);
  }),

  writes: withSandbox(async (handle) => {
    const run = await interactiveRun(handle, "wc -l");
    const sample = async () => median(await collect(100, () => timed(() => run.write("ping\n"))));
    /** @param {number} count */
    async function hurry(count) {
      await cloud.setRtt(0);
      await collect(count, () => timed(() => run.write("ping\n")));
      await cloud.setRtt(RTT_MS);
    }
    const [early, late] = [await hurry(50).then(sample), await hurry(9800).then(sample)];
    await run.endInput();
    await run.wait();
    assert.equal((await run.text().next()).value?.data, "10050\n");
    const result = `${rounded(early)} ms and ${rounded(late)} ms: ${rounded(late / early)}×`;
    return { title: "A durable `write`, around the 100th and the 10,000th", result, target: "no growth; 1.1× allows for noise", isMet: late / early <= 1.1 };
  }),

  stall: withSandbox((handle) =>
    backPressure(handle, "`yes` through `spawn`, with a reader that stalls for 30 s and then takes 1 GiB", async () => {
      const child = runtime.spawn(handle, `yes | head -c ${GIB}`, { shell: true });
      await once(child, "spawn");
      await sleep(30_000);
      let bytes = 0;
      for await (const data of child.stdout) bytes += data.length;
      assert.equal(bytes, GIB);
    }),
  ),

  flood: withSandbox((handle) =>
    backPressure(handle, "1 GiB written through `spawn` to a reader that sleeps for 10 s", async () => {
      const child = runtime.spawn(handle, "sleep 10; wc -c", { shell: true });
      const [count] = await Promise.all([text(child.stdout), pipeline(Array(GIB / MIB).fill(Buffer.alloc(MIB)), child.stdin)]);
      assert.equal(Number(count), GIB);
    }),
  ),

  waiters: withSandbox(async (handle) => {
    const runs = [];
    while (runs.length < 1000) runs.push(...(await Promise.all(Array.from({ length: 10 }, () => interactiveRun(handle, "read -r line; echo done")))));
    const waiting = Promise.allSettled([...runs.map((run) => run.wait()), ...runs.slice(0, 100).map((run) => run.text({ follow: true }).next())]);
    await sleep(20_000);
    const before = await processorMs(handle);
    const elapsedMs = await timed(() => sleep(70_000));
    const percent = (100 * ((await processorMs(handle)) - before)) / elapsedMs;
    for (let start = 0; start < runs.length; start += 10) await Promise.all(runs.slice(start, start + 10).map((run) => run.endInput()));
    const failed = (await waiting).filter(({ status }) => status === "rejected").length;
    return {
      title: "1,000 waiters and 100 followers of 1,000 silent runs, for 70 s",
      result: `${rounded(percent)}% of a core for the guest, the relay and this process. ${failed} failed`,
      target: "under 5%; none fails",
      isMet: percent < 5 && failed === 0,
    };
  }),

  async watch() {
    const handles = (await cloud.seed(500, {}, { prefix: "watch", boot: true })).map((id) => ({ id }));
    const runs = [];
    while (runs.length < handles.length) runs.push(...(await Promise.all(handles.slice(runs.length, runs.length + 20).map((handle) => interactiveRun(handle, "read -r line")))));
    const waits = runs.map((run) => run.wait());
    await sleep(15_000);
    const before = process.cpuUsage();
    const elapsedMs = await timed(() => sleep(30_000));
    const { user, system } = process.cpuUsage(before);
    const percent = (user + system) / 10 / elapsedMs;
    const ends = [];
    for (const [index, run] of runs.entries()) ends.push(await timed(() => Promise.all([run.write("\n"), waits[index]]), ([, { exitCode }]) => assert.equal(exitCode, 0)));
    const worst = Math.max(...ends);
    return {
      title: "Watching a run on each of 500 sandboxes to its end",
      result: `${rounded(percent)}% of a core while they are silent. From telling one to exit until \`wait\` answers: ${rounded(median(ends))} ms, ${rounded(worst)} ms at worst`,
      target: "under 5%; under 200 ms",
      isMet: percent < 5 && worst < 200,
    };
  },

  kills: withSandbox(async (handle) => {
    const runs = [];
    const start = async () => runtime.getRun(handle, (await runtime.startExec(handle, "sleep 86400")).sessionId);
    /** @param {number} count */
    async function kill(count) {
      while (runs.length < 200) runs.push(await start());
      await sleep(500);
      const doomed = runs.splice(0, count);
      return timed(() => Promise.all(doomed.map((run) => run.kill())), async () => assert.equal((await doomed[count - 1].wait()).reason, "killed"));
    }
    // The least that a kill takes: a request, and two writes to disk for the run's result.
    const least = (/** @type {number} */ count) => timed(() => Promise.all(Array.from({ length: count }, () => runtime.exec(handle, "sync /; sync /"))));
    const turns = await collect(ROUNDS, async () => [await kill(1), await kill(50), await least(1), await least(50)]);
    const [one, fifty, leastOne, leastFifty] = [0, 1, 2, 3].map((index) => median(turns.map((turn) => turn[index])));
    const result = `${rounded(fifty)} ms, and one ${rounded(one)} ms: ${rounded(fifty / one)}×. Probe: ${rounded(leastFifty)} and ${rounded(leastOne)} ms`;
    return { title: "Killing 50 of 200 live runs at once", result, target: "under 3×", isMet: fifty / one < 3 };
  }),
};
