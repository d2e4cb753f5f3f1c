// Node's streams over live resources that may not be open yet.

import { Buffer } from "node:buffer";
import { Duplex, Readable, Writable, type WritableOptions } from "node:stream";
import type { Resource } from "../bridge/resource";

/** The core copies what it is given, so a large chunk goes in pieces. */
const WRITE_BYTES = 1 << 20;
const MAX_READ_AHEAD_BYTES = 16 << 20;

/** The options of a file stream that are the stream's own. */
export type StreamSettings = Pick<WritableOptions, "highWaterMark" | "emitClose" | "autoDestroy">;

type Done = (error?: Error | null) => void;

export type Pipe<Item> = Pick<Resource<Item>, "next" | "write" | "close">;

const ignore = (): void => {};

export async function writeInPieces(pipe: Pipe<unknown>, data: Buffer): Promise<void> {
  for (let start = 0; start < data.length; start += WRITE_BYTES) await pipe.write(data.subarray(start, start + WRITE_BYTES));
}

function writing(opened: Promise<Pipe<unknown>>, end: () => Promise<void>): Pick<WritableOptions, "write" | "writev" | "final"> {
  const write = async (data: Buffer): Promise<void> => await writeInPieces(await opened, data);
  return {
    write: (data: Buffer, _, done: Done) => void write(data).then(() => done(), done),
    writev: (chunks, done: Done) => void write(Buffer.concat(chunks.map(({ chunk }) => chunk as Buffer))).then(() => done(), done),
    final: (done: Done) => void end().then(() => done(), done),
  };
}

export function writableTo(opened: Promise<Pipe<unknown>>, onDestroy: (pipe: Pipe<unknown>) => void, settings?: StreamSettings): Writable {
  const end = (): Promise<void> => opened.then((pipe) => pipe.write());
  return new Writable({
    ...writing(opened, end),
    highWaterMark: WRITE_BYTES,
    ...settings,
    destroy(error, done: Done) {
      opened.then(onDestroy).catch(ignore);
      done(error);
    },
  });
}

/** Like a socket of Node's, it reads ahead at once, and so notices an end or a failure with no reader. */
export function duplexOver(pipe: Pipe<Buffer>, allowHalfOpen: boolean): Duplex {
  const duplex: Duplex = new Duplex({
    ...writing(Promise.resolve(pipe), () => pipe.write()),
    allowHalfOpen,
    writableHighWaterMark: WRITE_BYTES,
    read() {
      function deliver(chunk: Buffer | undefined): void {
        duplex.push(chunk ?? null);
        if (!chunk) duplex.read(0);
      }
      // Listeners run in a push, and what they throw is not the stream's failure.
      pipe.next().then((chunk) => process.nextTick(deliver, chunk), (error: Error) => duplex.destroy(error));
    },
    destroy(error, done: Done) {
      pipe.close();
      done(error);
    },
  });
  // Once the caller has had its chance to add listeners.
  setImmediate(() => duplex.read(0));
  return duplex;
}

export interface Source {
  stream: Readable;
  /**
   * Resolves once the stream has closed, and rejects if its source failed. A stream that nobody is
   * reading is instead buffered to its end, unless it is empty or someone waits for that end.
   */
  finish(): Promise<void>;
}

/** `open` is called when the stream is first read or destroyed. With no resource, the stream is empty. */
export function readableFrom(open: () => Promise<Pipe<Buffer> | undefined>, settings?: StreamSettings): Source {
  let opening: ReturnType<typeof open> | undefined;
  const opened = (): ReturnType<typeof open> => (opening ??= open());
  let [isWanted, isPulling, readsAhead, hasEnded] = [false, false, false, false];
  let [onFinish, onFailure]: [() => void, (error: Error) => void] = [ignore, ignore];
  const finished = new Promise<void>((...settle) => ([onFinish, onFailure] = settle));
  finished.catch(ignore);
  const fail = (error: Error): void => {
    if (!stream.destroyed) onFailure(error);
    stream.destroy(error);
  };
  const close = (): void => void opened().then((resource) => resource?.close(), ignore);
  const isUnread = (): boolean => readsAhead && !stream.readableFlowing && stream.listenerCount("data") + stream.listenerCount("readable") === 0;
  const hasRoom = (): boolean => isWanted || (isUnread() && stream.readableLength < MAX_READ_AHEAD_BYTES);

  async function pull(): Promise<void> {
    if (isPulling) return;
    isPulling = true;
    try {
      while (!hasEnded && !stream.destroyed && hasRoom()) {
        const chunk = await (await opened())?.next();
        [isWanted, hasEnded] = [false, chunk === undefined];
        // Listeners run in this call, and what they throw is not the stream's failure.
        await new Promise<void>((resolve) => process.nextTick(() => (resolve(), stream.push(chunk ?? null))));
      }
      if (hasEnded) close();
      // A stream ends only once it is read past its last byte.
      if (hasEnded && isUnread() && stream.readableLength === 0) stream.read();
      else if (hasEnded && isUnread()) onFinish();
    } catch (error) {
      fail(error as Error);
    }
    isPulling = false;
  }

  const stream = new Readable({
    ...settings,
    read() {
      isWanted = true;
      void pull();
    },
    destroy(error, done: Done) {
      close();
      done(error);
    },
  });
  stream.on("close", onFinish);
  // As `unpipe` and readline's `close` do, a reader may leave at any time.
  for (const event of ["pause", "removeListener"]) stream.on(event, () => readsAhead && process.nextTick(pull));
  return {
    stream,
    finish() {
      readsAhead = true;
      // One of the listeners for `close` is ours.
      if (isUnread() && stream.listenerCount("end") + stream.listenerCount("close") > 1) stream.resume();
      void pull();
      return finished;
    },
  };
}
