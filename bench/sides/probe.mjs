// The limit for any client of a local sandbox: frames on the agent's socket, and only the work that cannot be avoided.

import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { decode } from "cborg";
import { encodeFrame, FrameReader, SESSION_START, TERMINAL } from "../../testbed/cloud/frames.mjs";

/** A claim on disk, the command, and its result on disk, with no session, relay or way to kill it. */
const LEAST_DURABLE_RUN = 'mkdir "$1" && sync "$1" && { sh -c "$0" >"$1/out"; code=$?; echo $code >"$1/exit"; sync "$1/out" "$1/exit"; exit $code; }';

/** @param {import("../work.mjs").Setting} setting @returns {Promise<Partial<import("../work.mjs").Side>>} */
export async function open({ sandbox }) {
  const socket = connect(join(`${process.env.MSB_HOME}`, "run/sandboxes", createHash("sha256").update(sandbox).digest("hex").slice(0, 24), "agent.sock"));
  /** @type {Buffer} */
  let range;
  while (!(range = socket.read(8))) await once(socket, "readable");
  let id = range.readUInt32BE(0);
  /** @type {Map<number, (payload: any) => void>} */
  const waiting = new Map();
  const reader = new FrameReader();
  socket.on("data", (chunk) => {
    for (const { id: of, flags, bytes } of reader.push(chunk)) if (flags & TERMINAL) waiting.get(of)?.(decode(decode(bytes.subarray(9)).p));
  });

  /** @param {string} type @param {unknown} payload @param {Uint8Array[]} [data] @returns {Promise<any>} */
  function ask(type, payload, data = []) {
    socket.write(encodeFrame(type, ++id, payload, SESSION_START));
    for (const piece of data) socket.write(encodeFrame("core.fs.data", id, { data: piece }));
    return new Promise((resolve) => waiting.set(id, resolve));
  }
  const sh = async (/** @type {string[]} */ ...args) => (await ask("core.exec.request", { cmd: "/bin/sh", args: ["-c", ...args] })).code;
  const file = (/** @type {unknown} */ op, /** @type {Uint8Array[]} */ ...data) => ask("core.fs.request", { op }, data);

  return {
    exec: sh,
    status: async ({ exitCode }) => ((await file({ Stat: { path: "/", follow_symlink: false } })).ok ? exitCode : -1),
    runToEnd: (command) => sh(LEAST_DURABLE_RUN, command, `/var/tmp/${randomUUID()}`),
    async upload([{ source, destination: path }]) {
      const options = { read: false, write: true, append: false, create: true, truncate: true, create_new: false };
      const handle = (await file({ OpenFile: { path, options } })).data.Handle;
      const pieces = Array.from({ length: source.length >> 21 }, (_, index) => source.subarray(index << 21, (index + 1) << 21));
      await file({ Write: { handle, offset: 0, len: source.length } }, ...pieces, new Uint8Array());
      await file({ CloseHandle: { handle } });
    },
  };
}
