// Guests that flood, stall or lie, played by the proxy, and a client in a process of its own that meets them.

import { setTimeout as sleep } from "node:timers/promises";
import { encode } from "cborg";
import { expect } from "vitest";
import { encodeFrame, rawFrame, TERMINAL } from "../../testbed/cloud/frames.mjs";
import { agentProxy, payloadOf } from "./faults-proxy";

const FLOOD_FRAME_BYTES = 1 << 16;

const varint = (number) => (number < 128 ? [number] : [(number % 128) + 128, ...varint(Math.floor(number / 128))]);
/** A frame of the helper's channel. A runtime's first call has the streams from 0 on. */
export const channelData = (stream, bytes) => Buffer.concat([Buffer.from([1, stream, ...varint(bytes.length)]), Buffer.from(bytes)]);
export const channelReply = (...bytes) => channelData(0, [bytes.length, 0, 0, 0, ...bytes]);
/** `Ok(Opened { loan: Some(..) })`, after which the agent is asked for the content. */
const LOAN = channelReply(0, 1, 0, 2, 9);
const PING = "6";

/** A request, with the ways in which a guest can answer it. */
function requestOf(frame) {
  const { id, connection, type } = frame;
  const { op } = payloadOf(frame);
  const [fileOperation, fields] = Object.entries(op ?? {})[0] ?? [];
  const [isExec, isForHelper] = [type !== "core.fs.request", type === "core.exec.stdin"];
  const raw = (bytes) => connection.send("toClient", bytes);
  const dataFrame = (data) => encodeFrame(isExec ? "core.exec.stdout" : "core.fs.data", id, { data: Buffer.from(data) });
  const request = {
    id,
    isExec,
    raw,
    /** A file operation such as `Read`, or a call of the helper's. */
    kind: isForHelper ? helperCallIn(frame) : fileOperation,
    print: (data) => raw(dataFrame(data)),
    wantedBytes: fields?.len,
    end: (payload) => raw(encodeFrame(isExec ? "core.exec.exited" : "core.fs.response", id, payload ?? (isExec ? { code: 0 } : { ok: true }), TERMINAL)),
    answer: (data) => raw(dataFrame(data)).then(() => request.end()),
    claimSize: (size) => request.end({ ok: true, data: { Stat: { path: "/", kind: "file", size, mode: 0o644, uid: 0, gid: 0 } } }),
    async flood(bytes, { frameBytes = FLOOD_FRAME_BYTES, pauseMs } = {}) {
      const bulk = Buffer.alloc(frameBytes, "x");
      // At a slow pace the helper's stream never runs out of credit.
      const data = dataFrame(isForHelper && pauseMs ? channelData(1, bulk) : bulk);
      for (let sent = 0; sent < bytes && connection.isOpen; sent += frameBytes) {
        await raw(data);
        await (pauseMs ? sleep(pauseMs) : new Promise(setImmediate));
      }
      await request.end();
    },
  };
  return request;
}

const MARKS = { "/runs": "record", "/bin/sh": "command", "/upload": "upload" };
const helperCallIn = ({ bytes }) => Object.entries(MARKS).find(([mark]) => bytes.includes(mark))?.[1] ?? "download";

/** What gets a client as far as the request that matters. `otherwise` answers that one. */
export function pastPreliminaries(otherwise, { fileBytes = 100 } = {}) {
  return (request) => {
    if (request.kind === "download") return request.print(LOAN);
    if (request.kind === "OpenFile") return request.end({ ok: true, data: { Handle: 1 } });
    if (request.kind === "FStat" || request.kind === "Stat") return request.claimSize(fileBytes);
    if (request.kind === "CloseHandle") return request.end();
    return otherwise(request);
  };
}

/** Answers with a well-formed frame around a payload of these bytes. */
export const withPayload = (p) => ({ id, isExec, raw }) =>
  raw(rawFrame(id, TERMINAL, encode({ v: 7, t: isExec ? "core.exec.stdout" : "core.fs.data", p })));

/** Plays each of `guests` to the connections that mention its name, as `meetGuests` does in every call. */
export function playGuests(sandboxName, guests) {
  return agentProxy(sandboxName, (frame) => {
    const { connection } = frame;
    const named = frame.direction === "toGuest" && guests[frame.bytes.toString("latin1").match(/\/guest-([A-Za-z]+)\.d/)?.[1]];
    connection.guest ||= named;
    // The real helper starts, and with no TCP its channel stays on stdout, where a guest can answer for it.
    if (frame.type.startsWith("core.tcp.")) return;
    if (!connection.guest || frame.direction === "toClient") frame.forward();
    else if (frame.type.endsWith(".request") || named) connection.guest(requestOf(frame));
    // The real helper answers the pings that ask whether it lives.
    else if (frame.type === "core.exec.stdin" && payloadOf(frame).data.join() === PING && !connection.guest.isFrozen) frame.forward();
  });
}

/**
 * A body for `startProcess`. It makes `input.calls[guest]` on each guest, and prints how each call
 * ended and how far the process grew. With `input.atOnce` all guests are met together.
 */
export const meetGuests = `
  const { handle, overrides, destination } = input;
  const CALLS = {
    exec: (runtime, path) => runtime.exec(handle, path, { maxOutputBytes: 1 << 20 }),
    timedExec: (runtime, path) => runtime.exec(handle, path, { maxOutputBytes: 1 << 20, timeoutMs: 20_000, onStdout() {} }),
    submit: (runtime) => runtime.startScript(handle, { command: "true", sessionId: "s" }),
    status: (runtime) => runtime.getScriptStatus(handle, "s", "5"),
    logs: (runtime) => runtime.getScriptLogs(handle, "s", "5"),
    listRuns: (runtime) => runtime.listRuns(handle),
    wait: (runtime) => runtime.getRun(handle, "s").wait(),
    kill: (runtime) => runtime.getRun(handle, "s").kill(),
    output: (runtime) => runtime.getRun(handle, "s").output().next(),
    download: (runtime, path) => runtime.downloadFile(handle, path),
    downloadToPath: (runtime, path) => runtime.downloadFile(handle, path, destination),
    upload: (runtime, path) => runtime.uploadFile(handle, Buffer.from("x"), path + "/upload"),
  };
  const brief = (result) => (result?.output === undefined ? result : { ...result, output: result.output.length });

  async function meet([guest, calls]) {
    const path = "/guest-" + guest + ".d";
    const ends = {};
    const make = async (call) => {
      // An upload then need not ask who the user is, and so is the first call too.
      const runtime = newRuntime({ ...overrides, runStateDir: path + "/runs", filesAsUser: false });
      const began = Date.now();
      const end = await CALLS[call](runtime, path).then((result) => ({ result: brief(result) }), ({ name, message }) => ({ error: name + ": " + message }));
      ends[call] = { ...end, seconds: (Date.now() - began) / 1000 };
      await runtime.close();
    };
    if (input.atOnce) await Promise.all(calls.map(make));
    else for (const call of calls) await make(call);
    return [guest, ends];
  }

  await newRuntime(overrides).exec(handle, "true");
  const before = process.memoryUsage.rss();
  let peak = before;
  const sample = () => (peak = Math.max(peak, process.memoryUsage.rss()));
  setInterval(sample, 20).unref();
  const meetings = [];
  for (const entry of Object.entries(input.calls)) meetings.push(input.atOnce ? meet(entry) : await meet(entry));
  const ends = Object.fromEntries(await Promise.all(meetings));
  console.log(JSON.stringify({ ends, grewMiB: (sample() - before) / 2 ** 20 }));`;

/** From a table of what is due by guest and call, the calls to make. */
export const callsOf = (due) => Object.fromEntries(Object.entries(due).map(([guest, calls]) => [guest, Object.keys(calls)]));

/** A pattern is due of an error's name and message, and anything else of a result. */
export function expectEnds(ends, due) {
  for (const [guest, calls] of Object.entries(due)) {
    for (const [call, end] of Object.entries(calls)) {
      const expected = end instanceof RegExp ? { error: expect.stringMatching(end) } : { result: end };
      expect.soft(ends[guest][call], `${call} on the guest "${guest}"`).toEqual({ ...expected, seconds: expect.any(Number) });
    }
  }
}
