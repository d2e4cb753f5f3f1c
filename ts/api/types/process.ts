/// <reference lib="esnext.disposable" />
import type { EventEmitter } from "node:events";
import type { Readable, Writable } from "node:stream";

export interface SpawnOptions {
  cwd?: string;
  /** Added to the sandbox's own. */
  env?: Record<string, string | undefined>;
  /** A name, a uid or `uid:gid`, in place of the sandbox's user. */
  user?: string | number;
  /** Aborting ends the process's tree. Then comes `error` with the signal's reason, and `exit`. */
  signal?: AbortSignal;
  /** Ends the process's tree after this long. As in Node, that is an exit and no error. */
  timeoutMs?: number;
  /** Node's name for `timeoutMs`. */
  timeout?: number;
  /** What a timeout, an abort or `await using` sends in place of `SIGTERM`. `SIGKILL` follows after 2 s. */
  killSignal?: NodeJS.Signals | number;
  /** Joins the command and its arguments with spaces, for the runtime's shell or the one named. */
  shell?: boolean | string;
  /** Gives the process a terminal. All of its output then comes on `stdout`. */
  tty?: { cols: number; rows: number };
}

export interface SpawnOptionsWithStdio extends SpawnOptions {
  /** For all three streams, or for each. With `"ignore"` it is `/dev/null` in the guest, and `null` here. */
  stdio: "pipe" | "ignore" | ReadonlyArray<"pipe" | "ignore" | null | undefined> | undefined;
}

/** One of the two is `null`. */
export interface ProcessExit {
  exitCode: number | null;
  signal: NodeJS.Signals | null;
}

/** A live process in a sandbox. Disposing of it ends its tree. */
export interface SandboxProcess<Input extends Writable | null = Writable, Output extends Readable | null = Readable> extends SandboxChild<Input, Output> {
  /** The program that was started, which with `shell` is the shell. */
  readonly spawnfile: string;
  /** `spawnfile`, and then its arguments. */
  readonly spawnargs: string[];
}

/** What a live process and an attached run have of Node's `ChildProcess`. */
export interface SandboxChild<Input extends Writable | null = Writable, Output extends Readable | null = Readable> extends EventEmitter, AsyncDisposable, Disposable {
  readonly stdin: Input;
  readonly stdout: Output;
  readonly stderr: Output;
  readonly stdio: readonly [Input, Output, Output];
  /** In the guest. It is set from the `spawn` event on. */
  readonly pid: number | undefined;
  readonly exitCode: number | null;
  readonly signalCode: NodeJS.Signals | null;
  readonly killed: boolean;
  /** Sends `SIGTERM` by default. `false` if the process has ended already. */
  kill(signal?: NodeJS.Signals | number): boolean;
  /** Undoes `unref`. */
  ref(): void;
  /** Lets Node exit while the process runs, unless its output is being read. A live process then ends with its connection. */
  unref(): void;
  /** Does nothing without a `tty`. */
  resize(cols: number, rows: number): void;
  /** Settles with `exit` or `error`, and counts as a listener for `error`. */
  wait(): Promise<ProcessExit>;

  on(event: "spawn", listener: () => void): this;
  on(event: "error", listener: (error: Error) => void): this;
  on(event: "exit" | "close", listener: (code: number | null, signal: NodeJS.Signals | null) => void): this;
  on(...args: Parameters<EventEmitter["on"]>): this;
  once(event: "spawn", listener: () => void): this;
  once(event: "error", listener: (error: Error) => void): this;
  once(event: "exit" | "close", listener: (code: number | null, signal: NodeJS.Signals | null) => void): this;
  once(...args: Parameters<EventEmitter["once"]>): this;
}
