import type { Buffer } from "node:buffer";
import type { Readable, Writable } from "node:stream";
import { bridgeIfOpen } from "../bridge/bridge";
import type { Core } from "../bridge/core";
import type { ProcessEnd } from "../bridge/generated";
import type { Resource } from "../bridge/resource";
import { unwatchSignal, watchSignal } from "../bridge/signals";
import { ChildEvents, ignore, withinLastOutput } from "./child-events";
import { signalName, signalNumber } from "./signal-names";
import { type Pipe, readableFrom, type Source, writableTo } from "./streams";
import { errnoOf } from "./system-errors";
import type { RuntimeHandle } from "./types/original";
import type { ProcessExit, SandboxProcess, SpawnOptionsWithStdio } from "./types/process";
import type { WorkspaceOptions } from "./types/workspace";

type Opened = Resource<ProcessEnd>;

/** The core checks the arguments, and a bad one is an `error` event. So nothing here may throw on one. */
export function spawn(core: Core, handle: RuntimeHandle, command: string, args: readonly string[] | undefined, options: Partial<SpawnOptionsWithStdio> | undefined, workspace?: WorkspaceOptions): GuestProcess {
  const { killSignal: signal, shell, stdio } = options ?? {};
  const killSignal = signal === undefined || signal === null ? undefined : signalNumber(signal);
  const open = (onSpawn: (pid: number) => void): Promise<Opened> => core.runtime.spawn({ handle, command, args, killSignal, onSpawn, options, workspace });
  const words = [command, ...(Array.isArray(args) ? args : [])].filter((word) => typeof word === "string");
  const spawnargs = shell ? [typeof shell === "string" ? shell : (core.shell ?? "/bin/sh"), "-c", words.join(" ")] : words;
  const isPipe = (descriptor: number): boolean => (Array.isArray(stdio) ? stdio[descriptor] : stdio) !== "ignore";
  return new GuestProcess(core.process, open, { spawnargs, isPipe, signal: options?.signal });
}

interface Settings {
  spawnargs: string[];
  isPipe(descriptor: number): boolean;
  signal: AbortSignal | undefined;
}

/** Its public methods are arrow functions, so that they work through a Proxy. */
class GuestProcess extends ChildEvents implements SandboxProcess<Writable | null, Readable | null> {
  readonly stdin: Writable | null;
  readonly stdout: Readable | null;
  readonly stderr: Readable | null;
  readonly stdio: readonly [Writable | null, Readable | null, Readable | null];
  readonly spawnfile: string;
  readonly spawnargs: string[];
  pid: number | undefined;
  exitCode: number | null = null;
  signalCode: NodeJS.Signals | null = null;
  killed = false;
  readonly #methods: Core["process"];
  readonly #started: Promise<Opened>;
  readonly #sources: Source[];
  /** Set with the exit. */
  #ending: ProcessEnd | undefined;
  readonly #outcome: Promise<ProcessExit>;
  readonly #closed: Promise<void>;
  #lastSignal: Promise<unknown>;
  readonly #onAbort = { interrupt: (reason: unknown): void => this.#abort(reason) };
  #aborted: { reason: unknown } | undefined;
  #hasEnded = false;

  constructor(methods: Core["process"], open: (onSpawn: (pid: number) => void) => Promise<Opened>, { spawnargs, isPipe, signal }: Settings) {
    super();
    [this.spawnfile = ""] = this.spawnargs = spawnargs;
    this.#methods = methods;
    this.#lastSignal = this.#started = this.#start(open((pid) => (this.pid = pid)), signal);
    this.ref();
    // As in Node, a process that never started has empty streams.
    const output = async (isStderr: boolean): Promise<Resource<Buffer> | undefined> => {
      const opened = await this.#started.catch(ignore);
      if (!opened || this.#ending?.[isStderr ? "isStderrEmpty" : "isStdoutEmpty"]) return undefined;
      const chunks = await methods.output({ resource: opened.id, isStderr });
      return chunks;
    };
    const [stdout, stderr] = [1, 2].map((descriptor) => (isPipe(descriptor) ? readableFrom(() => output(descriptor === 2)) : undefined));
    this.#sources = [stdout, stderr].filter((source) => source !== undefined);
    // Destroying stdin ends the input, which a process that has ended need not be told.
    const endInput = (pipe: Pipe<unknown>): void => void (this.#hasEnded || this.stdin?.writableFinished || pipe.write().catch(ignore));
    this.stdio = [isPipe(0) ? writableTo(this.#started, endInput) : null, stdout?.stream ?? null, stderr?.stream ?? null];
    [this.stdin, this.stdout, this.stderr] = this.stdio;
    // The process reports a failure too, so one that nobody hears on a stream must not end Node.
    for (const stream of this.stdio) stream?.on("error", ignore);
    this.#outcome = this.#end();
    this.#closed = this.#close(signal);
  }

  readonly kill = (signal: NodeJS.Signals | number = "SIGTERM"): boolean => {
    const number = signalNumber(signal);
    // What the process left behind is signalled even after its exit.
    if (number > 0) this.#lastSignal = this.#lastSignal.then(() => this.#control((resource) => this.#methods.kill({ resource, signal: number })), ignore);
    this.killed ||= number > 0 && !this.#hasEnded;
    return !this.#hasEnded;
  };

  readonly resize = (cols: number, rows: number): void => {
    void this.#control((resource) => this.#methods.resize({ resource, cols, rows }));
  };

  readonly wait = (): Promise<ProcessExit> => this.awaiting(this.#outcome);

  readonly ref = (): void => {
    if (!this.#hasEnded) bridgeIfOpen()?.hold(this);
  };

  readonly unref = (): void => bridgeIfOpen()?.release(this);

  readonly [Symbol.dispose] = (): void => {
    if (!this.killed) this.kill();
  };

  readonly [Symbol.asyncDispose] = async (): Promise<void> => {
    const ended = this.wait().catch(ignore);
    const opened = await this.#started.catch(ignore);
    try {
      if (opened) await this.#stop(opened);
      await ended;
    } finally {
      opened?.close();
      for (const { stream } of this.#sources) stream.destroy();
    }
    await this.#closed;
  };

  async #start(opening: Promise<Opened>, signal: AbortSignal | undefined): Promise<Opened> {
    const opened = await opening.catch((error: unknown) => Promise.reject(this.#asSpawnError(error)));
    if (signal?.aborted) this.#abort(signal.reason);
    else if (signal) watchSignal(signal, this.#onAbort);
    await this.emitAlone("spawn");
    return opened;
  }

  /** A refusal by the guest's kernel gets the fields that Node gives one. */
  #asSpawnError(error: unknown): unknown {
    const errno = error instanceof Error ? errnoOf((error as NodeJS.ErrnoException).code)?.errno : undefined;
    if (errno === undefined) return error;
    return Object.assign(error as Error, { errno, syscall: `spawn ${this.spawnfile}`, path: this.spawnfile, spawnargs: this.spawnargs.slice(1) });
  }

  async #end(): Promise<ProcessExit> {
    let event: ProcessEnd | undefined;
    let failure: { reason: unknown } | undefined;
    try {
      this.#ending = await (await this.#started).watch();
      await withinLastOutput(this.#finishOutput());
      event = this.#ending;
    } catch (reason) {
      failure = { reason };
      // What a process wrote before it was lost must not pass for all of its output.
      if (this.pid !== undefined) for (const { stream } of this.#sources) stream.destroy(reason as Error);
    }
    this.#hasEnded = true;
    this.unref();
    this.stdin?.destroy();
    failure = this.#aborted ?? failure;
    if (failure) await this.emitAlone("error", failure.reason);
    if (event) {
      const { code, signal, hasTimedOut } = event.exit;
      [this.exitCode, this.signalCode] = [code, signal === null ? null : signalName(signal)];
      this.killed ||= hasTimedOut;
      await this.emitAlone("exit", this.exitCode, this.signalCode);
    }
    if (failure) throw failure.reason;
    return { exitCode: this.exitCode, signal: this.signalCode };
  }

  async #close(signal: AbortSignal | undefined): Promise<void> {
    const hasFailed = await this.#outcome.then(() => false, () => true);
    const result = await this.resultOnceRead([this.exitCode, this.signalCode], this.#finishOutput(), hasFailed);
    if (this.pid !== undefined && signal) unwatchSignal(signal, this.#onAbort);
    await this.emitAlone("close", ...result);
  }

  #abort(reason: unknown): void {
    this.#aborted = { reason };
    this.#started.then((opened) => this.#stop(opened)).catch(ignore);
  }

  async #stop({ id }: Opened): Promise<void> {
    this.killed ||= !this.#hasEnded;
    // Closing the runtime, or an earlier disposal, has ended the tree.
    await this.#methods.stop({ resource: id }).catch((error: NodeJS.ErrnoException) => {
      if (error.code !== "runtimeClosed") throw error;
    });
  }

  /** For a method that returns at once. A failure to start has been reported already. */
  async #control(call: (resource: number) => Promise<void>): Promise<void> {
    const opened = await this.#started.catch(ignore);
    try {
      if (opened) await call(opened.id);
    } catch (error) {
      // A lost connection or a closed runtime ends the process, and is reported with that.
      if (!this.#hasEnded && error instanceof TypeError) await this.emitAlone("error", error);
    }
  }

  #finishOutput(): Promise<unknown> {
    return Promise.all(this.#sources.map((source) => source.finish()));
  }
}
