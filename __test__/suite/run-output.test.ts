import { randomBytes } from "node:crypto";
import { getEventListeners } from "node:events";
import { MicrosandboxLogReadError, MicrosandboxRunLostError } from "@agent-relay/microsandbox";
import { describe, expect, test } from "vitest";
import { ADDON_FILE } from "../../scripts/platform.mjs";
import { runDirectory } from "../guest/original";
import { eventually, sha256 } from "../support/observe";
import { cuttableRuntime } from "../support/outages";
import { collect, numbers, PROCESS_GONE, RECORD_GONE, sharedRuns, textOf } from "../support/runs";
import { inAnotherProcess, isNative, ON_MICROVM, rejectionOf, unique } from "../support/sandboxes";

const CHUNK_BYTES = 248 << 10;
/** An injected SDK makes its calls one at a time, so there a watcher is never seen. */
const WATCHERS_SEEN = isNative ? 2 : 0;

/** Joins chunks, checking that each one's `nextOffset` is where it ends. */
function joined(chunks, from = 0) {
  const parts = chunks.map(({ data }) => Buffer.from(data));
  expect(chunks.map(({ nextOffset }) => nextOffset)).toEqual(parts.map(({ length }) => (from += length)));
  return Buffer.concat(parts);
}

describe("output", () => {
  test("gives any bytes as Buffers, from any offset", async () => {
    const { runtime, handle, submit } = await sharedRuns();
    const [bytes, path] = [randomBytes(CHUNK_BYTES + 1000), `/tmp/${unique()}`];
    await runtime.uploadFile(handle, bytes, path);
    const { run } = await submit(`cat ${path}; rm ${path} 2>/dev/null`);
    await run.wait();
    for (const from of [0, 1001, CHUNK_BYTES, bytes.length - 1, bytes.length, bytes.length + 1]) {
      const chunks = await collect(run.output({ from, follow: from % 2 === 0 }));
      expect(chunks.every(({ data }) => Buffer.isBuffer(data) && data.length > 0)).toBe(true);
      expect(sha256(joined(chunks, from))).toBe(sha256(bytes.subarray(from)));
    }
  });

  test("comes in pieces of 64 KiB, and an abort between two of them ends it", async () => {
    const { run } = await (await sharedRuns()).submit("head -c 200000 /dev/zero");
    await run.wait();
    const controller = new AbortController();
    const reading = run.output({ signal: controller.signal });
    expect((await reading.next()).value.nextOffset).toBe(65_536);
    controller.abort();
    expect(await rejectionOf(reading.next())).toBe(controller.signal.reason);
  });

  test("ends at what is there without follow, and at the run's end with it", async () => {
    const { submit, gate } = await sharedRuns();
    const { passed, open } = gate();
    const job = await submit(`echo one; ${passed}; echo two >&2; printf three`);
    const following = job.run.text({ follow: true });
    expect(await following.next()).toEqual({ done: false, value: { data: "one\n", nextOffset: 4 } });
    expect(await textOf(job.run)).toBe("one\n");

    const [rest, ahead] = [collect(following), textOf(job.run, { from: 8, follow: true })];
    await open();
    expect(joined(await rest, 4).toString()).toBe("two\nthree");
    expect(await ahead).toBe("three");
  });

  test("of a run that prints nothing is empty, and of an unknown run is an error", async () => {
    const { runtime, handle, submit } = await sharedRuns();
    expect(await collect((await submit("true")).run.output({ follow: true }))).toEqual([]);
    for (const follow of [false, true]) {
      const error = await rejectionOf(collect(runtime.getRun(handle, unique()).output({ follow })));
      expect(error).toBeInstanceOf(MicrosandboxRunLostError);
      expect(error.reason).toBe(RECORD_GONE);
    }
  });

  test("of a lost run is delivered, and a follower is then told that it may not be the whole", async () => {
    const { sh, submit, gate } = await sharedRuns();
    const job = await submit(`echo so far; ${gate().passed}`);
    await job.printed("so far");
    await sh(`kill -9 ${job.commandId}`);
    const following = job.run.text({ follow: true });
    expect((await following.next()).value).toEqual({ data: "so far\n", nextOffset: 7 });
    expect(await rejectionOf(following.next())).toMatchObject({ name: "MicrosandboxRunLostError", reason: PROCESS_GONE });
    expect(await textOf(job.run)).toBe("so far\n");
  });

  test.each([-1, 0.5, Number.NaN, 2 ** 53, "1"])("refuses from: %o", async (from) => {
    const { runtime, handle } = await sharedRuns();
    expect((await rejectionOf(collect(runtime.getRun(handle, "any").output({ from })))).message).toContain("from");
  });

  test("rejects when the log is truncated under it, rather than skip or repeat", async () => {
    const { sh, submit, gate } = await sharedRuns();
    const job = await submit(`echo a long first line; ${gate().passed}`);
    const following = job.run.output({ follow: true });
    await following.next();
    await sh(`echo short >${runDirectory(job.sessionId)}/out`);
    expect(await rejectionOf(following.next())).toBeInstanceOf(MicrosandboxLogReadError);
  });

  test("never goes on into the output of a later run that took the session id", async () => {
    const { submit, finish } = await sharedRuns();
    const print = (letter) => `head -c ${CHUNK_BYTES + 10} /dev/zero | tr '\\0' ${letter}`;
    const { run, sessionId } = await submit(print("a"));
    await run.wait();
    const reading = run.text();
    expect((await reading.next()).value.nextOffset).toBe(CHUNK_BYTES);
    await run.remove();
    await finish(print("b"), { sessionId });
    expect(await rejectionOf(reading.next())).toMatchObject({ name: "MicrosandboxRunLostError", reason: RECORD_GONE });
  });
});

describe("text", () => {
  test("does not split a character at the end of a chunk", async () => {
    const { submit } = await sharedRuns();
    const { run } = await submit(`head -c ${CHUNK_BYTES - 2} /dev/zero; echo 😀€`);
    await run.wait();
    const chunks = await collect(run.text());
    expect(chunks.map(({ nextOffset }) => nextOffset)).toEqual([CHUNK_BYTES - 2, CHUNK_BYTES + 6]);
    expect(chunks[1].data).toBe("😀€\n");
  });

  test("holds back half a character until the rest comes, or the run ends", async () => {
    const { submit, gate } = await sharedRuns();
    const { passed, open } = gate();
    const { run } = await submit(String.raw`printf 'a\342\202'; ${passed}; printf '\254b\342'`);
    const following = run.text({ follow: true });
    expect((await following.next()).value).toEqual({ data: "a", nextOffset: 1 });
    expect(await textOf(run, { from: 1 })).toBe("");
    await open();
    const rest = await collect(following);
    expect(rest.map(({ data }) => data).join("")).toBe("€b\ufffd");
    expect(rest.at(-1).nextOffset).toBe(6);
  });
});

test("aborting wait and output leaves the run alone, and no watcher or listener behind", async () => {
  const { submit, gate, watchers } = await sharedRuns();
  const { passed, open } = gate();
  const job = await submit(`${passed}; echo done`);
  const controller = new AbortController();
  const { signal } = controller;
  const calls = [job.run.wait({ signal }), collect(job.run.output({ follow: true, signal }))].map(rejectionOf);
  await eventually(watchers).toBeGreaterThanOrEqual(WATCHERS_SEEN);

  const reason = new Error("enough");
  controller.abort(reason);
  for (const call of calls) expect(await call).toBe(reason);
  await eventually(watchers, 20_000).toBe(0);
  expect(getEventListeners(signal, "abort")).toEqual([]);
  expect(await job.status()).toEqual({ exitCode: null });
  await open();
  expect(await textOf(job.run, { follow: true })).toBe("done\n");
});

test.skipIf(!isNative)("a stream that is left is closed, whether it is returned from, collected or its runtime closed", async () => {
  const { handle, submit } = await sharedRuns();
  const { run, sessionId } = await submit("echo one");
  await run.wait();
  const closed = await inAnotherProcess(
    `import { createRequire } from "node:module";
    const { prototype } = createRequire(import.meta.url)("./${ADDON_FILE}").Core;
    const [original, closed, runtime] = [prototype.closeResource, [], newRuntime()];
    prototype.closeResource = function (id) { closed.push(id); original.call(this, id); };
    const begin = async () => { const stream = runtime.getRun(input.handle, input.sessionId).text(); await stream.next(); return stream; };
    await (await begin()).return();
    await begin().then(() => {});
    for (let tries = 0; closed.length < 2 && tries < 500; tries++) await new Promise((next) => setTimeout(next, 10)).then(() => gc());
    const last = await begin();
    await runtime.close();
    console.log(await last.next().catch(({ code }) => code), ...closed);`,
    { handle, sessionId },
    { nodeFlags: ["--expose-gc"], env: { MICROSANDBOX_ADDON_PATH: ADDON_FILE } },
  );
  expect(closed).toBe("runtimeClosed 1 2 3\n");
});

describe("when connections are cut", () => {
  test("wait and a quiet stream go on, and leave no watcher from the old ones", ON_MICROVM, async () => {
    const { handle, submit, gate, watchers } = await sharedRuns();
    const { passed, open } = gate();
    const { sessionId } = await submit(`echo before; ${passed}; echo after; exit 9`);
    const { runtime, cut } = await cuttableRuntime(handle);
    const run = runtime.getRun(handle, sessionId);
    const following = run.text({ follow: true });
    expect((await following.next()).value.data).toBe("before\n");
    const ending = Promise.all([run.wait(), collect(following)]);
    ending.catch(() => {});

    for (let cuts = 0; cuts < (isNative ? 3 : 1); cuts++) await eventually(cut).toBeGreaterThan(0);
    await open();
    expect(await ending).toEqual([{ exitCode: 9, reason: "exited" }, [{ data: "after\n", nextOffset: 13 }]]);
    await eventually(watchers, 20_000).toBe(0);
  });

  test.skipIf(!isNative)("a stream that is cut in the middle of its chunks has no gap and no repeat", async () => {
    const { handle, submit } = await sharedRuns();
    const path = `/tmp/${unique()}`;
    const { runtime, cutMidStream, midStreamCuts } = await cuttableRuntime(handle);
    const expected = Buffer.from(numbers(400_000));
    await runtime.uploadFile(handle, expected, path);
    const job = await submit(`cat ${path}; rm ${path} 2>/dev/null`);
    await job.run.wait();

    const chunks = [];
    cutMidStream();
    for await (const chunk of runtime.getRun(handle, job.sessionId).output({ follow: true })) {
      chunks.push(chunk);
      if (chunks.length % 16 === 0) cutMidStream();
    }
    expect(midStreamCuts()).toBeGreaterThan(0);
    expect(sha256(joined(chunks))).toBe(sha256(expected));
  });
});
