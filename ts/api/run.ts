import { Buffer } from "node:buffer";
import type { MessagePort } from "node:worker_threads";
import type { Core } from "../bridge/core";
import type { Resource } from "../bridge/resource";
import type * as Attachments from "./attachment";
import { HiddenField } from "./hidden";
import type { AttachedRun, AttachOptions } from "./types/attach";
import type { AbortOptions } from "./types/options";
import type { RuntimeHandle } from "./types/original";
import type { DurableRun, RunChunk, RunInfo, RunOutcome, RunOutputOptions } from "./types/results";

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

const state = new HiddenField<{ methods: Core["run"]; core: Core; run: { handle: RuntimeHandle; sessionId: string } }>();

export class GuestRun implements DurableRun {
  readonly sessionId: string;

  constructor(core: Core, handle: RuntimeHandle, sessionId: string) {
    this.sessionId = sessionId;
    state.set(this, { methods: core.run, core, run: { handle, sessionId } });
  }

  attach(options?: AttachOptions): AttachedRun {
    const { methods, core, run } = state.of(this);
    // Not imported, since that would load Node's streams with the package.
    const { Attachment } = require("./attachment") as typeof Attachments;
    return new Attachment(core, (onJoin) => methods.attach({ ...run, onJoin, options }), options);
  }

  async *output(options?: RunOutputOptions): AsyncGenerator<RunChunk<Buffer>, void, undefined> {
    const [{ methods, run }, signal, slicer] = [state.of(this), options?.signal, new Slicer()];
    yield* read(await methods.output({ ...run, options }), signal, (chunk) => slicer.slice(chunk));
  }

  async *text(options?: RunOutputOptions): AsyncGenerator<RunChunk<string>, void, undefined> {
    const [{ methods, run }, signal] = [state.of(this), options?.signal];
    yield* read(await methods.text({ ...run, options }), signal, (chunk) => [chunk]);
  }

  async wait(options?: AbortOptions): Promise<RunOutcome> {
    const { methods, run } = state.of(this);
    return await methods.wait({ ...run, options });
  }

  async status(options?: AbortOptions): Promise<Required<RunInfo>> {
    const { methods, run } = state.of(this);
    return await methods.status({ ...run, options });
  }

  async getCommand(options?: AbortOptions): Promise<string> {
    const { methods, run } = state.of(this);
    return await methods.getCommand({ ...run, options });
  }

  async write(data: string | Uint8Array, options?: AbortOptions & { key?: string }): Promise<{ duplicate: boolean }> {
    const { methods, run } = state.of(this);
    return await methods.write({ ...run, data, options });
  }

  async endInput(options?: AbortOptions): Promise<void> {
    const { methods, run } = state.of(this);
    await methods.endInput({ ...run, options });
  }

  async kill(options?: { graceMs?: number }): Promise<void> {
    const { methods, run } = state.of(this);
    await methods.kill({ ...run, options });
  }

  async remove(options?: { kill?: boolean; graceMs?: number }): Promise<void> {
    const { methods, run } = state.of(this);
    await methods.remove({ ...run, options });
  }
}

async function* read<Chunk>(chunks: Resource<Chunk>, signal: AbortSignal | undefined, slice: (chunk: Chunk) => Iterable<Chunk>): AsyncGenerator<Chunk, void, undefined> {
  // In a function of its own, so that the generator does not hold the whole chunk.
  const nextPieces = async (): Promise<Iterable<Chunk> | undefined> => {
    const chunk = await chunks.next(signal);
    return chunk === undefined ? undefined : slice(chunk);
  };
  try {
    for (let pieces = await nextPieces(); pieces; pieces = await nextPieces()) {
      for (const piece of pieces) {
        if (signal?.aborted) throw signal.reason;
        yield piece;
      }
    }
  } finally {
    chunks.close();
  }
}
