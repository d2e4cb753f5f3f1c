import type { Buffer } from "node:buffer";
import type { AttachedRun, AttachOptions } from "./attach";
import type { AbortOptions } from "./options";

/** A durable run. It holds no state, so any process can make one with `getRun`. */
export interface DurableRun {
  readonly sessionId: string;
  /** Joins the run as if it were a child process. Every failure is an `error` event. */
  attach(options?: AttachOptions): AttachedRun;
  /** The run's stdout and, unless it has `separateStderr`, its stderr. At most 8 MiB is read ahead of the consumer. */
  output(options?: RunOutputOptions): AsyncGenerator<RunChunk<Buffer>, void, undefined>;
  /** Like `output`, as text that never splits a character. Offsets are still bytes. */
  text(options?: RunOutputOptions): AsyncGenerator<RunChunk<string>, void, undefined>;
  /** Rejects with `MicrosandboxRunLostError` if the run can give no outcome. Aborting leaves the run alone. */
  wait(options?: AbortOptions): Promise<RunOutcome>;
  /** Sends TERM to the run's process tree, then KILL after `graceMs`, and resolves once the tree is gone. */
  kill(options?: { graceMs?: number }): Promise<void>;
  /**
   * Deletes the run's record, which frees its session id. `kill: true` first ends the run and whatever
   * it left running, as `kill` does. Without that, a live run is refused.
   */
  remove(options?: { kill?: boolean; graceMs?: number }): Promise<void>;
  /** What `listRuns` says of it. A lost run is a state here, and only a missing one is an error. */
  status(options?: AbortOptions): Promise<Required<RunInfo>>;
  /** The command as it was submitted. */
  getCommand(options?: AbortOptions): Promise<string>;
  /**
   * Records up to 16 MiB in the guest, for the stdin of an `interactive` run. What is written under a
   * `key` reaches it once: the same bytes again are a `duplicate`, and other bytes an error.
   */
  write(data: string | Uint8Array, options?: AbortOptions & { key?: string }): Promise<{ duplicate: boolean }>;
  /** Ends the run's stdin, after all that has been written. It can be repeated. */
  endInput(options?: AbortOptions): Promise<void>;
}

export interface ExecBytesResult {
  stdout: Buffer;
  stderr: Buffer;
  exitCode: number;
  /** Whether `maxOutputBytes` dropped the start of either stream. */
  truncated?: boolean;
}

export interface RunOutputOptions extends AbortOptions {
  /** `"stderr"` needs a run with `separateStderr`. Each stream has its own offsets. Defaults to `"stdout"`. */
  stream?: "stdout" | "stderr";
  /** A byte offset, such as an earlier chunk's `nextOffset`. Defaults to 0. */
  from?: number;
  /** Goes on until the run has ended and all of its output is delivered. */
  follow?: boolean;
}

export interface RunChunk<Data> {
  data: Data;
  /** Where to resume, in this process or another. */
  nextOffset: number;
}

export interface RunOutcome {
  exitCode: number;
  /** `"log-limit"` comes only with `maxLogBytes`. */
  reason: "exited" | "killed" | "timed-out" | "log-limit";
}

export interface RunInfo {
  /** `null` for a long id whose record, written by `@agent-relay/sandbox`, holds only its hash. */
  sessionId: string | null;
  commandId: string;
  state: "running" | "exited" | "killed" | "timed-out" | "log-limit" | "lost";
  exitCode: number | null;
  /** ISO 8601, on the guest's clock, and to the second in some guests. `null` if the guest has no `date`. */
  startedAt?: string | null;
  /** `null` too for a run that goes on, or is lost. */
  endedAt?: string | null;
}

/** Counters run from the sandbox's last boot. */
export interface SandboxMetrics {
  sampledAt: string;
  uptimeMs: number;
  cpuPercent: number;
  cpuTimeMs: number;
  memoryBytes: number;
  memoryLimitBytes: number;
  diskReadBytes: number;
  diskWriteBytes: number;
  /** Of the writable disk, if the guest reports it, as is `diskFreeBytes`. */
  diskUsedBytes?: number;
  diskFreeBytes?: number;
  networkReceivedBytes: number;
  networkSentBytes: number;
}

export interface SnapshotInfo {
  /** Usable as the `snapshot` option. */
  name: string;
  image: string;
  createdAt: string;
  sizeBytes?: number;
}

export interface VolumeInfo {
  name: string;
  createdAt?: string;
}

export interface Diagnosis {
  /** `"credentials"` on the cloud, and the others on the local backend. */
  check: "msb" | "virtualization" | "home" | "credentials";
  ok: boolean;
  /** What was found and, for a failure, what to do. */
  message: string;
}

export interface SandboxLifetime {
  /** ISO 8601: the earlier of the lifetime's end and that of `maxDurationSeconds`. `null` if it has neither. */
  endsAt: string | null;
}
