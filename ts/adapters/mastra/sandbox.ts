// Mastra's commands, each of which is a durable run. A process's id is its run's session id.

import { randomUUID } from "node:crypto";
import type { DurableRun } from "@agent-relay/microsandbox";
import { MastraSandbox, ProcessHandle, SandboxProcessManager } from "@mastra/core/workspace";
import type { CommandResult, ExecuteCommandOptions, ProcessInfo, ProviderStatus, SandboxCloneOptions, SpawnProcessOptions } from "@mastra/core/workspace";
import { discard, follow, LogReader, quoted } from "../shared/runs";
import type { Site } from "./site";

const PREFIX = "mastra-";
/** As Mastra's own sandbox gives. */
const TIMED_OUT = 124;

class RunHandle extends ProcessHandle {
  readonly pid: string;
  exitCode: number | undefined;
  readonly #readers: LogReader[];
  readonly #detached = new AbortController();
  readonly #began = Date.now();
  #result: Promise<CommandResult> | undefined;

  constructor(
    readonly run: DurableRun,
    options?: SpawnProcessOptions,
  ) {
    super(options);
    this.pid = run.sessionId;
    this.#readers = [new LogReader(run, "stdout", (text) => this.emitStdout(text)), new LogReader(run, "stderr", (text) => this.emitStderr(text))];
  }

  /** For a run that another process has started. */
  async catchUp(): Promise<void> {
    await Promise.all(this.#readers.map((reader) => reader.read()));
  }

  override wait(): Promise<CommandResult> {
    // After a failure, the next call goes on from where this one stopped.
    return (this.#result ??= this.#follow().catch((error: unknown) => {
      this.#result = undefined;
      throw error;
    }));
  }

  async #follow(): Promise<CommandResult> {
    const { exitCode, reason } = await follow(this.run, this.#readers, this.#detached.signal);
    const timedOut = reason === "timed-out";
    if (timedOut) this.emitStderr("\nThe process timed out, and was killed");
    this.exitCode = timedOut ? TIMED_OUT : exitCode;
    const { stdout, stderr } = this;
    return { success: this.exitCode === 0, exitCode: this.exitCode, stdout, stderr, executionTimeMs: Date.now() - this.#began, killed: reason !== "exited", timedOut };
  }

  async kill(): Promise<boolean> {
    if (this.exitCode !== undefined) return false;
    await this.run.kill({ graceMs: 0 });
    return true;
  }

  async sendStdin(data: string): Promise<void> {
    await this.run.write(data);
  }

  override closeStdin(): Promise<void> {
    return this.run.endInput();
  }

  detach(): void {
    this.#detached.abort();
  }
}

class RunManager extends SandboxProcessManager {
  constructor(readonly site: Site) {
    super();
  }

  override async spawn(command: string, options: SpawnProcessOptions = {}): Promise<ProcessHandle> {
    const { cwd, env, timeout, stdinMode } = options;
    const key = PREFIX + randomUUID().slice(0, 13);
    const run = await this.site.workspace.start(command, { key, cwd, env, timeoutMs: timeout || undefined, interactive: stdinMode !== "ignore", separateStderr: true });
    return this.#track(new RunHandle(run, options));
  }

  override async list(): Promise<ProcessInfo[]> {
    const { runtime, handle } = this.site;
    const runs = (await runtime.listRuns(handle)).filter(({ sessionId }) => sessionId?.startsWith(PREFIX) && !this._dismissed.has(sessionId));
    const infos = runs.map(async ({ sessionId, state, exitCode }) => {
      const pid = sessionId ?? "";
      const command = this._tracked.get(pid)?.command ?? (await runtime.getRun(handle, pid).getCommand().catch(() => undefined));
      return { pid, command, running: state === "running", exitCode: exitCode ?? undefined };
    });
    return await Promise.all(infos);
  }

  /** Mastra forgets a process once its end has been read, so its record goes then. */
  override async get(pid: string): Promise<ProcessHandle | undefined> {
    const found = (this._tracked.get(pid) as RunHandle | undefined) ?? (await this.#find(pid));
    if (found?.exitCode !== undefined) await discard(found.run);
    return found;
  }

  override release(pid: string): void {
    const released = this._tracked.get(pid) as RunHandle | undefined;
    super.release(pid);
    if (released?.exitCode !== undefined) void discard(released.run);
  }

  /** Stops following the processes that this object knows, and gives their runs. */
  detachAll(): DurableRun[] {
    const handles = [...this._tracked.values()] as RunHandle[];
    this._tracked.clear();
    for (const handle of handles) handle.detach();
    return handles.map(({ run }) => run);
  }

  async #find(pid: string): Promise<RunHandle | undefined> {
    const known = (await this.list()).find((info) => info.pid === pid);
    if (!known) return undefined;
    const found = Object.assign(new RunHandle(this.site.runtime.getRun(this.site.handle, pid)), { command: known.command });
    await (known.running ? found.catchUp() : found.wait());
    return this.#track(found);
  }

  #track(handle: RunHandle): RunHandle {
    this._tracked.set(handle.pid, handle);
    // Output is gathered from now on, and a failure reaches whoever waits.
    handle.wait().catch(() => {});
    return handle;
  }
}

type CheckpointNames = Pick<SandboxCloneOptions, "checkpointName" | "seedCheckpointName">;

export class GuestSandbox extends MastraSandbox {
  readonly id: string;
  override readonly name = "Microsandbox";
  readonly provider = "microsandbox";
  status: ProviderStatus = "pending";
  declare readonly processes: RunManager;
  readonly #site: Site;
  readonly #timeoutMs: number;
  readonly #checkpoints: CheckpointNames;
  override readonly supportsCheckpoints: boolean;

  constructor(site: Site, timeoutMs: number, checkpoints: CheckpointNames) {
    super({ name: "Microsandbox", processes: new RunManager(site), workingDirectory: site.folder });
    this.id = site.handle.id;
    this.#site = site;
    this.#timeoutMs = timeoutMs;
    this.#checkpoints = checkpoints;
    this.supportsCheckpoints = checkpoints.checkpointName !== undefined;
  }

  override async start(): Promise<void> {
    const [{ workspace }, { checkpointName, seedCheckpointName }] = [this.#site, this.#checkpoints];
    await workspace.create();
    if ((checkpointName ?? seedCheckpointName) === undefined || (await workspace.fs.readdir(".")).length > 0) return;
    const stored = (await workspace.listCheckpoints()).map(({ name }) => name);
    const seed = [checkpointName, seedCheckpointName].find((name) => name !== undefined && stored.includes(name));
    if (seed) await workspace.removeCheckpoint(await workspace.restore(seed));
  }

  /** As with Mastra's own sandbox, it does nothing without a `checkpointName`. */
  override async snapshot(): Promise<void> {
    const { checkpointName: name } = this.#checkpoints;
    if (name !== undefined) await this.#site.workspace.checkpoint({ name, replace: true });
  }

  /** Its processes go on, and another object can find them. */
  override async stop(): Promise<void> {
    this.processes.detachAll();
  }

  override async destroy(): Promise<void> {
    await Promise.all(this.processes.detachAll().map((run) => run.remove({ kill: true })));
  }

  override async executeCommand(program: string, args: string[] = [], options: ExecuteCommandOptions = {}): Promise<CommandResult> {
    const command = [program, ...args.map(quoted)].join(" ");
    const settings = { ...options, timeout: options.timeout ?? this.#timeoutMs, maxRetainedBytes: options.maxRetainedBytes ?? 2 ** 26 };
    const child = await this.processes.spawn(command, { ...settings, stdinMode: "ignore" });
    const result = await child.wait();
    // Looking up a process that has ended removes its record.
    await this.processes.get(child.pid);
    return { ...result, command };
  }

  override getInstructions(): string {
    return `Commands run in a Linux sandbox${this.#site.folder ? `, in ${this.#site.folder}` : ""}, which has the workspace's files.`;
  }
}
