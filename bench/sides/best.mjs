// The second baseline: the npm SDK as an expert would use it.

import { Sandbox, setDefaultBackend } from "microsandbox";
import { AT_ONCE } from "../work.mjs";
import { sdkCalls } from "./sdk.mjs";

/** @type {import("../work.mjs").OpenSide} */
export async function open({ backend, image, sandbox: name }) {
  setDefaultBackend(backend);
  const connect = async () => (await Sandbox.get(name)).connectWithTimeout(60_000);
  const sandbox = await connect();
  const calls = sdkCalls(sandbox, image, (call) => call());
  /** @type {Array<typeof calls>} */
  const lanes = [];
  return {
    ...calls,
    async prepareParallel() {
      while (lanes.length < AT_ONCE) lanes.push(sdkCalls(await connect(), image, (call) => call()));
    },
    execAtOnce: (command) => Promise.all(lanes.map((lane) => lane.exec(command))),
    async upload(files) {
      if (files.length === 1) {
        const sink = await sandbox.fs().writeStream(files[0].destination);
        for (let start = 0; start < files[0].source.length; start += 1 << 20) await sink.write(files[0].source.subarray(start, start + (1 << 20)));
        return await sink.close();
      }
      await calls.unpack(archiveOf(files), "/");
    },
    async download(path) {
      const chunks = [];
      for await (const chunk of await sandbox.fs().readStream(path)) chunks.push(chunk);
      return Buffer.concat(chunks);
    },
  };
}

/** In memory, since starting the host's `tar` would cost more than the rest. @param {import("../work.mjs").File[]} files @returns {Buffer} */
function archiveOf(files) {
  const blocks = files.flatMap(({ source, destination }) => {
    const header = Buffer.alloc(512);
    const fields = { 0: destination.slice(1), 100: "0000644", 108: "0000000", 116: "0000000", 124: source.length.toString(8).padStart(11, "0"), 136: "14000000000", 148: "        0", 257: "ustar\x0000" };
    for (const [offset, text] of Object.entries(fields)) header.write(text, Number(offset));
    header.write(`${header.reduce((sum, byte) => sum + byte, 0).toString(8).padStart(6, "0")}\0`, 148);
    return [header, source, Buffer.alloc(-source.length & 511)];
  });
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}
