// The calls about checkpoints that move a stream of bytes.

import { Buffer } from "node:buffer";
import { addAbortSignal, type Readable } from "node:stream";
import type { CheckpointPiece } from "../bridge/generated";
import type { Resource } from "../bridge/resource";
import { readableFrom, writeInPieces } from "./streams";
import type { Checkpoint } from "./types/checkpoints";

type Exchange = Resource<CheckpointPiece>;

/** Nothing is asked of the guest until the stream is read. */
export function archiveFrom(open: () => Promise<Exchange>, signal: AbortSignal | undefined): Readable {
  const { stream } = readableFrom(async () => {
    if (stream.destroyed) return undefined;
    const exchange = await open();
    return { next: async () => (await exchange.next())?.data, write: (data) => exchange.write(data), close: () => exchange.close() };
  });
  return signal ? addAbortSignal(signal, stream) : stream;
}

/** Gives the checkpoint in the last piece. */
async function pump(from: Exchange, to: Exchange | undefined, signal: AbortSignal | undefined): Promise<Checkpoint | undefined> {
  for (;;) {
    const { data, checkpoint } = (await from.next(signal)) ?? {};
    if (!data) return checkpoint;
    await to?.write(data);
  }
}

function checked(checkpoint: Checkpoint | undefined): Checkpoint {
  if (!checkpoint) throw Object.assign(new Error("protocol error: the guest gave no checkpoint"), { code: "protocol" });
  return checkpoint;
}

export async function importArchive(open: () => Promise<Exchange>, archive: Uint8Array | AsyncIterable<Uint8Array>, signal: AbortSignal | undefined): Promise<Checkpoint> {
  const refusal = (): Error => Object.assign(new TypeError("`archive` must be bytes, or a stream of bytes"), { code: "invalidArgument", field: "archive" });
  if (!(archive instanceof Uint8Array) && !(Symbol.asyncIterator in Object(archive))) throw refusal();
  const opening = open();

  // It starts at once, since a stream that fails with no reader ends the process.
  async function feed(): Promise<never> {
    for await (const chunk of archive instanceof Uint8Array ? [archive] : archive) {
      if (!(chunk instanceof Uint8Array)) throw refusal();
      await writeInPieces(await opening, Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length));
    }
    await (await opening).write();
    return await new Promise<never>(() => {});
  }
  try {
    return checked(await Promise.race([opening.then((exchange) => pump(exchange, undefined, signal)), feed()]));
  } finally {
    opening.then((exchange) => exchange.close(), () => {});
  }
}

/** The two guests talk through this process, which holds one piece at a time. */
export async function copyBetween(send: () => Promise<Exchange>, receive: () => Promise<Exchange>, signal: AbortSignal | undefined): Promise<Checkpoint> {
  const sender = await send();
  let receiver: Exchange | undefined;
  try {
    receiver = await receive();
    const sending = pump(sender, receiver, signal).then(() => receiver?.write());
    const [copied] = await Promise.all([pump(receiver, sender, signal).finally(() => sender.write().catch(() => {})), sending]);
    return checked(copied);
  } finally {
    sender.close();
    receiver?.close();
  }
}
