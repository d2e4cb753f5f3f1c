import { Buffer } from "node:buffer";
import type { MessagePort } from "node:worker_threads";
import type { Core } from "./core";
import { HiddenField } from "./hidden";
import type { AbortOptions } from "./types/options";
import type { RuntimeHandle } from "./types/ports";
import type { Run, RunChunk, RunOutcome, RunOutputOptions } from "./types/results";

const PIECE_BYTES = 64 * 1024;

let closedPort: MessagePort | undefined;

/** Frees a chunk now, not at the next collection: what is transferred to a closed port is dropped. */
function free({ buffer }: Buffer): void {
  if (!closedPort) (closedPort = new MessageChannel().port1).close();
  closedPort.postMessage(null, [buffer as ArrayBuffer]);
}

/**
 * Hands large chunks out in small pieces, by way of one reused buffer. A Buffer that the consumer
 * holds through two collections stays until a full one, and whole chunks would pile up past 64 MiB.
 */
class Slicer {
  #held = Buffer.alloc(0);

  /** Takes the chunk before it returns, so that nothing refers to it while the pieces are read. */
  slice({ data, nextOffset }: RunChunk<Buffer>): Iterable<RunChunk<Buffer>> {
    if (data.length <= PIECE_BYTES) return [{ data, nextOffset }];
    if (this.#held.length < data.length) this.#held = Buffer.allocUnsafe(data.length);
    const length = data.copy(this.#held);
    free(data);
    return this.#pieces(length, nextOffset - length);
  }

  *#pieces(length: number, offset: number): Iterable<RunChunk<Buffer>> {
    for (let start = 0; start < length; start += PIECE_BYTES) {
      const end = Math.min(start + PIECE_BYTES, length);
      yield { data: Buffer.from(this.#held.subarray(start, end)), nextOffset: offset + end };
    }
  }
}

type Ask = <Result>(operation: string, options?: object) => Promise<Result>;

const ask = new HiddenField<{ call: Ask }>();

export class DurableRun implements Run {
  readonly sessionId: string;

  constructor(core: Core, handle: RuntimeHandle, sessionId: string) {
    this.sessionId = sessionId;
    ask.set(this, { call: (operation, options) => core.call(operation, { handle, sessionId, options }) });
  }

  output(options?: RunOutputOptions): AsyncGenerator<RunChunk<Buffer>, void, undefined> {
    const slicer = new Slicer();
    return chunks<Buffer>(ask.of(this).call, "run.output", options, (chunk) => slicer.slice(chunk));
  }

  text(options?: RunOutputOptions): AsyncGenerator<RunChunk<string>, void, undefined> {
    return chunks<string>(ask.of(this).call, "run.text", options, ({ data, nextOffset }) => [{ data, nextOffset }]);
  }

  async wait(options?: AbortOptions): Promise<RunOutcome> {
    return ask.of(this).call("run.wait", options);
  }

  async kill(options?: { graceMs?: number }): Promise<void> {
    return ask.of(this).call("run.kill", options);
  }

  async remove(options?: { kill?: boolean; graceMs?: number }): Promise<void> {
    return ask.of(this).call("run.remove", options);
  }
}

/** One call for each chunk, made when the consumer asks: that is the back-pressure. */
async function* chunks<Data>(
  call: Ask,
  operation: string,
  options: RunOutputOptions | undefined,
  slice: (chunk: RunChunk<Data>) => Iterable<RunChunk<Data>>,
): AsyncGenerator<RunChunk<Data>, void, undefined> {
  const { follow, signal, ...rest } = options ?? {};
  let from = options?.from;
  // What the core has learnt of the log's length, which saves it asking the guest for each chunk.
  let extent: unknown;
  const fetchPieces = async (): Promise<Iterable<RunChunk<Data>> | null> => {
    const chunk = await call<(RunChunk<Data> & { extent: unknown }) | null>(operation, { ...rest, from, follow, signal, extent });
    if (chunk === null) return null;
    ({ nextOffset: from, extent } = chunk);
    return slice(chunk);
  };
  for (let pieces = await fetchPieces(); pieces !== null; pieces = await fetchPieces()) {
    for (const piece of pieces) {
      if (signal?.aborted) throw signal.reason;
      yield piece;
    }
  }
}
