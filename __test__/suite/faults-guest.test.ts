// A guest that floods or lies costs the host little, and gets no false answer past it.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { encodeFrame, rawFrame, TERMINAL } from "../../testbed/cloud/frames.mjs";
import { callsOf, channelData, channelReply, expectEnds, meetGuests, pastPreliminaries, playGuests, withPayload } from "../support/faults-guest";
import { inAnotherProcess, isLocal, isNative, sharedSandbox, tempFolder, unique } from "../support/sandboxes";

/** A client that kept any one flood would pass the bound. */
const BOUND_MIB = isLocal ? 64 : 128;
const FLOOD_BYTES = BOUND_MIB << 20;
const HUGE = Number.MAX_SAFE_INTEGER;

const GUESTS = {
  flooding: pastPreliminaries((request) => request.flood(request.isExec ? FLOOD_BYTES : 2 << 20)),
  babbling: pastPreliminaries((request) => (request.isExec ? request.answer("banana\n") : request.end({ ok: "yes" }))),
  greedy: ({ print }) => print(Buffer.concat(Array(20).fill(channelData(1, Buffer.alloc(60_000))))),
  // Its reply claims 4 GiB.
  verbose: ({ print }) => print(channelData(0, [255, 255, 255, 255])),
  confused: ({ print }) => print(channelReply(7, 7, 7)),
  // `Ok(Done)` is well formed, and answers none of these calls.
  evasive: ({ print }) => print(channelReply(0, 8)),
  boasting: pastPreliminaries((request) => request.flood(request.wantedBytes), { fileBytes: HUGE }),
  oversized: pastPreliminaries(({ raw }) => raw(Buffer.alloc(64, 0xff))),
  undecodable: pastPreliminaries(({ id, raw }) => raw(rawFrame(id, TERMINAL, Buffer.alloc(64, 0xff)))),
  mistyped: pastPreliminaries(({ id, isExec, raw }) => raw(encodeFrame(isExec ? "core.fs.response" : "core.exec.exited", id, { ok: true, code: 0 }))),
  // A code that would be 0 if it were cut to 32 bits.
  overflowing: pastPreliminaries((request) => request.end({ code: 2 ** 32 })),
  // { data: <a byte string that claims a terabyte> }
  inflating: pastPreliminaries(withPayload(Buffer.from("a164646174615b0000010000000000", "hex"))),
  // { x: [[[[… a hundred thousand deep
  nesting: pastPreliminaries(withPayload(Buffer.concat([Buffer.from("a16178", "hex"), Buffer.alloc(100_000, 0x81)]))),
};

const everyCall = (cause) => Object.fromEntries(["exec", "status", "logs", "listRuns", "download", "downloadToPath"].map((call) => [call, cause]));
const MALFORMED = /unexpected or malformed/;
const ABOUT_RUNS = { submit: MALFORMED, wait: MALFORMED, output: MALFORMED, kill: MALFORMED };
const DUE = {
  flooding: {
    exec: /^ProtocolError.*cannot be decoded/,
    status: /^MicrosandboxStatusProbeError.*cannot be decoded/,
    logs: /^MicrosandboxLogReadError.*cannot be decoded/,
    download: /^ProtocolError.*than was asked for/,
    downloadToPath: /^ProtocolError.*than was asked for/,
  },
  babbling: { submit: /cannot be decoded/, download: MALFORMED, upload: /cannot be decoded/ },
  greedy: { exec: /^ProtocolError.*more data than it had credit for/ },
  verbose: { ...everyCall(MALFORMED), ...ABOUT_RUNS, upload: MALFORMED },
  confused: { ...everyCall(MALFORMED), ...ABOUT_RUNS, upload: MALFORMED },
  evasive: { ...ABOUT_RUNS, status: MALFORMED, logs: MALFORMED, listRuns: MALFORMED },
  boasting: { download: /too large for a Buffer/ },
  oversized: everyCall(/impossible length/),
  undecodable: everyCall(/cannot be decoded/),
  mistyped: everyCall(MALFORMED),
  overflowing: { exec: MALFORMED },
  inflating: { exec: MALFORMED, download: MALFORMED },
  nesting: { exec: MALFORMED, download: MALFORMED },
};

// An injected SDK reads the frames itself.
test.skipIf(!isNative)("a guest that floods or lies gets a marked tail or an error from each call, in bounded memory", async () => {
  const { handle } = await sharedSandbox();
  const { overrides, close } = await playGuests(handle.id, GUESTS);
  onTestFinished(close);
  const folder = tempFolder();
  const destination = join(folder, "kept");
  writeFileSync(destination, "as it was");

  const { ends, grewMiB } = JSON.parse(await inAnotherProcess(meetGuests, { handle, overrides, destination, calls: callsOf(DUE) }));
  expectEnds(ends, DUE);
  expect(grewMiB).toBeLessThan(BOUND_MIB);
  expect(readdirSync(folder)).toEqual(["kept"]);
  expect(readFileSync(destination, "utf8")).toBe("as it was");
});

test.each([
  ["an endless device", "ln -s /dev/zero"],
  ["a pipe that nobody writes to", "mkfifo"],
])("a run that swaps its log for %s, and forges its exit code, is not believed", async (_, make) => {
  const { runtime, handle } = await sharedSandbox();
  const sessionId = unique("forger");
  const command = `cd /tmp/microsandbox-run/${sessionId} && rm out && ${make} out && yes banana | head -c 5000 >exit && kill -9 "$(cat pid)"`;
  const { commandId } = await runtime.startScript(handle, { sessionId, command });
  const run = runtime.getRun(handle, sessionId);

  await expect(run.wait()).rejects.toMatchObject({ name: "MicrosandboxRunLostError", reason: "its recorded exit code is unreadable" });
  await expect(runtime.getScriptLogs(handle, sessionId, commandId)).rejects.toMatchObject({ name: "MicrosandboxLogReadError" });
  await expect(run.output().next()).rejects.toMatchObject({ name: "MicrosandboxLogReadError" });
});
