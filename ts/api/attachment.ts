// `run.attach`: a durable run in the shape of a child process.

import type { Buffer } from "node:buffer";
import type { Readable, Writable } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import { bridgeIfOpen } from "../bridge/bridge";
import type { Core } from "../bridge/core";
import type { Exit, Joined } from "../bridge/generated";
import type { Resource } from "../bridge/resource";
import { unwatchSignal, watchSignal } from "../bridge/signals";
import { ChildEvents, ignore, withinLastOutput } from "./child-events";
import { LogStream } from "./log-stream";
import { signalName, signalNumber } from "./signal-names";
import { type Pipe, writableTo } from "./streams";
import type { AttachedRun, AttachOptions } from "./types/attach";
import type { AbortOptions } from "./types/options";
import type { ProcessExit } from "./types/process";

type Opened = Resource<Exit>;

const isClosed = (error: unknown): boolean => (error as NodeJS.ErrnoException | undefined)?.code === "runtimeClosed";

/** Whether nothing else reports this. The end of the run, of its sandbox or of this client comes with an event of its own. */
const isRefusal = (error: unknown): boolean =>
  ["invalidArgument", "runTakenOver", "runNotInteractive", "diskFull", "killFailed", "runtime"].includes((error as NodeJS.ErrnoException).code ?? "");

/** Its public methods are arrow functions, so that they work through a Proxy. */
export class Attachment extends ChildEvents implements AttachedRun {
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
  readonly stdio: readonly [Writable, Readable, Readable];
  pid: number | undefined;
  savedOffset: number | undefined;
  tty: { cols: number; rows: number } | undefined;
  exitCode: number | null = null;
  signalCode: NodeJS.Signals | null = null;
  killed = false;
  readonly #methods: Core["attachment"];
  readonly #opened: Promise<Opened>;
  readonly #logs: [LogStream, LogStream];
  readonly #outputs: Array<Resource<Buffer>> = [];
  readonly #outcome: Promise<ProcessExit>;
  readonly #closed: Promise<void>;
  readonly #left = new AbortController();
  readonly #onAbort = { interrupt: (): void => this[Symbol.dispose]() };
  /** The signals and resizes that are on their way. */
  #controls: Promise<unknown> = Promise.resolve();
  #hasEnded = false;
  /** Why something that was sent before `detach` did not arrive. */
  #undelivered: unknown;

  constructor(core: Core, open: (onJoin: (joined: Joined) => void) => Promise<Opened>, options: AttachOptions | undefined) {
    super();
    this.#methods = core.attachment;
    const logOf = (isStderr: boolean): LogStream => new LogStream(() => this.#openOutput(isStderr));
    this.#logs = [logOf(false), logOf(true)];
    const { from, stderrFrom, signal } = options ?? {};
    this.#logs[0].startAt(typeof from === "number" ? from : 0);
    this.#logs[1].startAt(stderrFrom ?? 0);
    this.#opened = open((joined) => this.#join(joined));
    // Destroying stdin leaves the input open, for the run's other clients.
    this.stdio = [writableTo(this.#opened, ignore), this.#logs[0].stream, this.#logs[1].stream];
    [this.stdin, this.stdout, this.stderr] = this.stdio;
    for (const stream of this.stdio) stream.on("error", ignore);
    // Input that is refused must not be lost in silence.
    this.stdin.on("error", (error) => this.#report(error, this.stdin.listenerCount("error") > 2));
    this.ref();
    this.#outcome = this.#end(signal, core.isOpen);
    this.#closed = this.#close(signal);
  }

  get offset(): number {
    return this.#logs[0].offset;
  }

  get stderrOffset(): number {
    return this.#logs[1].offset;
  }

  readonly kill = (signal: NodeJS.Signals | number = "SIGTERM"): boolean => {
    const [number, isLive] = [signalNumber(signal), !this.#hasEnded && !this.#left.signal.aborted];
    if (isLive && number > 0) {
      this.killed = true;
      this.#control((resource) => this.#methods.kill({ resource, signal: number }));
    }
    return isLive;
  };

  readonly resize = (cols: number, rows: number): void => this.#control((resource) => this.#methods.resize({ resource, cols, rows }));

  readonly write = async (data: string | Uint8Array, options?: AbortOptions & { key?: string }): Promise<{ duplicate: boolean }> => {
    return await this.#methods.write({ resource: await this.#resource(), data, options });
  };

  readonly saveOffset = async (offset: number): Promise<void> => {
    await this.#methods.saveOffset({ resource: await this.#resource(), offset });
  };

  readonly wait = (): Promise<ProcessExit> => this.awaiting(this.#outcome);

  readonly ref = (): void => {
    if (!this.#hasEnded) bridgeIfOpen()?.hold(this);
  };

  readonly unref = (): void => bridgeIfOpen()?.release(this);

  readonly detach = async (): Promise<void> => {
    this.#leave();
    await this.#closed;
    (await this.#opened.catch(ignore))?.close();
    if (this.#undelivered) throw this.#undelivered;
  };

  readonly [Symbol.dispose] = (): void => void this.detach().catch(ignore);

  readonly [Symbol.asyncDispose] = this.detach;

  #join({ pid, offset, stderrOffset, savedOffset, drawing, tty }: Joined): void {
    [this.pid, this.savedOffset, this.tty] = [pid, savedOffset, tty];
    process.nextTick(() => {
      this.#logs[0].startAt(offset, drawing);
      this.#logs[1].startAt(stderrOffset);
    });
  }

  async #resource(): Promise<number> {
    if (this.#left.signal.aborted) throw Object.assign(new Error("This client has detached from the run"), { code: "inputClosed" });
    return (await this.#opened).id;
  }

  async #openOutput(isStderr: boolean): Promise<Pipe<Buffer> | undefined> {
    const opened = await this.#opened.catch(ignore);
    if (!opened || this.#left.signal.aborted) return undefined;
    const unlessLeft = (error: unknown): undefined => void this.#rethrowUnlessLeft(error);
    const chunks = await this.#methods.output({ resource: opened.id, isStderr }).catch(unlessLeft);
    if (!chunks) return undefined;
    this.#outputs.push(chunks);
    if (this.#left.signal.aborted) chunks.close();
    return { next: () => chunks.next().catch(unlessLeft), write: (data) => chunks.write(data), close: () => chunks.close() };
  }

  /** Closing the runtime detaches. */
  #rethrowUnlessLeft(error: unknown): void {
    if (!isClosed(error) && !this.#left.signal.aborted) throw error;
    this.#leave();
  }

  #leave(): void {
    this.#left.abort();
    for (const log of this.#logs) log.leave();
    for (const chunks of this.#outputs) chunks.close();
  }

  async #end(signal: AbortSignal | undefined, wasRuntimeOpen: boolean): Promise<ProcessExit> {
    let exit: Exit | undefined;
    try {
      const opened = await this.#opened;
      if (signal?.aborted) this.#leave();
      else if (signal) watchSignal(signal, this.#onAbort);
      await this.emitAlone("spawn");
      exit = await opened.watch(this.#left.signal);
      await withinLastOutput(this.#finishOutput());
    } catch (error) {
      if (signal?.aborted === true || (isClosed(error) && wasRuntimeOpen) || this.#left.signal.aborted) this.#leave();
      else await this.#fail(error);
    } finally {
      this.#hasEnded = true;
      this.unref();
    }
    if (exit) {
      [this.exitCode, this.signalCode] = [exit.code, exit.signal === null ? null : signalName(exit.signal)];
      await this.emitAlone("exit", this.exitCode, this.signalCode);
    }
    return { exitCode: this.exitCode, signal: this.signalCode };
  }

  /** What a lost run wrote is delivered first, and then its outputs fail as well. */
  async #fail(error: unknown): Promise<never> {
    await withinLastOutput(this.#finishOutput()).catch(ignore);
    await this.emitAlone("error", error);
    throw error;
  }

  async #close(signal: AbortSignal | undefined): Promise<void> {
    const hasFailed = await this.#outcome.then(() => false, () => true);
    if (this.#left.signal.aborted) await this.#flush();
    this.stdin.destroy();
    const result = await this.resultOnceRead([this.exitCode, this.signalCode], this.#finishOutput(), hasFailed);
    if (signal) unwatchSignal(signal, this.#onAbort);
    await this.emitAlone("close", ...result);
  }

  /** Waits for what the caller has sent so far. */
  async #flush(): Promise<void> {
    const { stdin } = this;
    while (stdin.writableCorked) stdin.uncork();
    await new Promise((resolve) => {
      if (stdin.destroyed) resolve(undefined);
      else if (stdin.writableEnded) stdin.once("close", resolve);
      else stdin.write("", resolve);
    });
    // A stream emits its error after it has called back.
    await Promise.all([this.#controls, nextTurn()]);
  }

  /** For a method that returns at once. A failure to attach has been reported already. */
  #control(call: (resource: number) => Promise<void>): void {
    if (this.#left.signal.aborted) return;
    const sent = this.#opened.then(({ id }) => call(id).catch((error: unknown) => this.#report(error, false)), ignore);
    this.#controls = Promise.all([this.#controls, sent]).then(ignore);
  }

  #report(error: unknown, isHeard: boolean): void {
    if (!isRefusal(error) || this.pid === undefined) return;
    if (this.#left.signal.aborted) this.#undelivered ??= error;
    else if (!isHeard) void this.emitAlone("error", error);
  }

  #finishOutput(): Promise<unknown> {
    return Promise.all(this.#logs.map((log) => log.finish()));
  }
}
