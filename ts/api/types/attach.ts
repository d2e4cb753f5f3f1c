import type { AbortOptions } from "./options";
import type { SandboxChild } from "./process";

export interface AttachOptions {
  /**
   * The byte offset at which `stdout` starts, such as an earlier client's `offset`. Defaults to 0.
   * `"now"` skips the past of both outputs. On a terminal, `stdout` then begins with a drawing of the screen.
   */
  from?: number | "now";
  /** The same offset for a run with `separateStderr`. */
  stderrFrom?: number;
  /** Leaves the clients that attached earlier only able to watch. What they try fails with `runTakenOver`. */
  takeOver?: boolean;
  /** Resizes the run's terminal, before the screen is drawn. */
  tty?: { cols: number; rows: number };
  /** Aborting detaches. */
  signal?: AbortSignal;
}

/**
 * A durable run, shaped as a child process. Dropped connections are mended unseen.
 * Disposing of it detaches, and only `kill` ends the run.
 */
export interface AttachedRun extends SandboxChild {
  /** How far `stdout` has been read, which is where to resume. */
  readonly offset: number;
  readonly stderrOffset: number;
  /** What a client last gave to `saveOffset`, or 0. It is set from the `spawn` event on. */
  readonly savedOffset: number | undefined;
  /** The size that the run's terminal had when this client joined. It is set from the `spawn` event on. */
  readonly tty: { cols: number; rows: number } | undefined;
  /** As the run's own `write`, unless the run has been taken over. */
  write(data: string | Uint8Array, options?: AbortOptions & { key?: string }): Promise<{ duplicate: boolean }>;
  /** Keeps an offset in the run's record, for the next client. */
  saveOffset(offset: number): Promise<void>;
  /** Ends the outputs where they are, sends what has been written to `stdin`, and emits `close`. The run goes on. */
  detach(): Promise<void>;
}
