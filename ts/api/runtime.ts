import type { Buffer } from "node:buffer";
import type { Duplex, Readable, Writable } from "node:stream";
import { Core } from "../bridge/core";
import type * as Forwards from "./forward";
import type * as Files from "./fs";
import { HiddenField } from "./hidden";
import { partingTasksOf } from "./parting";
import type { BuildCacheInfo, BuildImageOptions, BuiltImage, BuiltImageInfo } from "./types/images";
import { leaseOf } from "./lease";
import type * as Pools from "./pool";
import type * as Processes from "./process";
import type * as Routes from "./route";
import { GuestRun } from "./run";
import type * as Streams from "./streams";
import type { FileSystemOptions, SandboxFileSystem } from "./types/fs";
import type { LeaseInfo, LeaseOptions, SandboxLease } from "./types/leases";
import type {
  AbortOptions,
  CommandOptions,
  DownloadDirectoryOptions,
  DownloadFileOptions,
  DurableRunOptions,
  GetOrLaunchOptions,
  MicrosandboxLaunchOptions,
  MicrosandboxRuntimeOptions,
  SandboxSecret,
  TransferResult,
  UploadBundleOptions,
  UploadDirectoryOptions,
  UploadFileOptions,
} from "./types/options";
import type {
  AsyncExecStartResult,
  AsyncExecStatus,
  AsyncRunStartResult,
  AsyncRunStatus,
  ExecResult,
  GetByIdOptions,
  RunScriptResult,
  RuntimeCapabilities,
  RuntimeHandle,
  SandboxCountOptions,
  SandboxLookupOptions,
  SandboxRuntime,
  WorkflowRuntime,
} from "./types/original";
import type { PoolMember, PoolOptions, SandboxPool } from "./types/pools";
import type { ConnectOptions, ExposeHostPortOptions, ForwardPortOptions, HostPortRoute, PortForward, WaitForPortOptions } from "./types/ports";
import type { SandboxProcess, SpawnOptions, SpawnOptionsWithStdio } from "./types/process";
import type { Diagnosis, DurableRun, ExecBytesResult, RunInfo, SandboxLifetime, SandboxMetrics, SnapshotInfo, VolumeInfo } from "./types/results";
import type { SdkModule } from "./types/sdk";
import type { Workspace, WorkspaceOptions } from "./types/workspace";
import type * as Workspaces from "./workspace";

const core = new HiddenField<Core>();

/**
 * Runs commands in microsandbox microVMs, local or cloud.
 *
 * A runtime owns the sandboxes that it launched, and those that it looked up with `owned: true`.
 * `start`, `stop` and `destroy` leave every other sandbox alone.
 */
export class MicrosandboxRuntime implements SandboxRuntime, WorkflowRuntime, AsyncDisposable {
  readonly id = "microsandbox";
  /** Snapshots and `"strong"` isolation are claimed for the local backend only. */
  readonly capabilities: RuntimeCapabilities;
  readonly declaredCapabilities: { readonly warmLease: true; readonly lifecycle: true };

  /** Takes the npm SDK's module as `sdk`, which has more statuses than `MicrosandboxSdk` lists. */
  constructor(options: Omit<MicrosandboxRuntimeOptions, "sdk"> & { sdk: SdkModule<string> });
  /** Loads no native code and does no I/O. */
  constructor(options: MicrosandboxRuntimeOptions);
  constructor(options: Omit<MicrosandboxRuntimeOptions, "sdk">) {
    const isLocal = options.backend === "local";
    if (!options.image && !options.snapshot) {
      throw badOption("image", "MicrosandboxRuntime requires either `image` or `snapshot` to boot from");
    }
    if (options.image && options.snapshot) {
      throw badOption("snapshot", "MicrosandboxRuntime takes `image` or `snapshot`, not both");
    }
    if (options.snapshot && !isLocal) {
      throw badOption(
        "snapshot",
        'A `snapshot` is host-local, so a cloud backend cannot boot it. Use `backend: "local"`, or give an `image` instead',
      );
    }
    this.capabilities = {
      pty: !(options as MicrosandboxRuntimeOptions).sdk,
      snapshots: isLocal,
      isolation: isLocal ? "strong" : "unknown",
      persistentHandle: true,
      streamingLogs: false,
    };
    this.declaredCapabilities = { warmLease: true, lifecycle: true };
    core.set(this, new Core(options));
  }

  /** Boots a sandbox. A local one lives until it is stopped or destroyed, or this process ends. */
  async launch(options: MicrosandboxLaunchOptions = {}): Promise<RuntimeHandle> {
    return withHomeDirKey(await core.of(this).runtime.launch({ options }));
  }

  /** Boots a sandbox that outlives this process. */
  async launchDetached(options: MicrosandboxLaunchOptions = {}): Promise<RuntimeHandle> {
    return withHomeDirKey(await core.of(this).runtime.launchDetached({ options }));
  }

  /** Gives the sandbox of this name, running. It is launched detached if it is absent, and started if it is stopped. */
  async getOrLaunch(options: GetOrLaunchOptions): Promise<{ handle: RuntimeHandle; created: boolean }> {
    return await core.of(this).runtime.getOrLaunch({ options });
  }

  /** Keeps sandboxes ready, together with every other process that has the same pool. */
  createPool(options: PoolOptions): SandboxPool {
    return (require("./pool") as typeof Pools).openPool(core.of(this), options);
  }

  /** The first sandbox that has all of these labels. */
  async findByLabels(
    labels: Record<string, string>,
    options: SandboxLookupOptions & AbortOptions = {},
  ): Promise<RuntimeHandle | null> {
    return await core.of(this).runtime.findByLabels({ labels, options });
  }

  /** Every sandbox that has all of these labels, or an error: never a part of the list. */
  async findAllByLabels(
    labels: Record<string, string>,
    options: SandboxLookupOptions & AbortOptions = {},
  ): Promise<RuntimeHandle[]> {
    return await core.of(this).runtime.findAllByLabels({ labels, options });
  }

  async countByLabels(labels: Record<string, string>, options: SandboxCountOptions & AbortOptions = {}): Promise<number> {
    return await core.of(this).runtime.countByLabels({ labels, options });
  }

  async getById(id: string, options: GetByIdOptions & AbortOptions = {}): Promise<RuntimeHandle | null> {
    return await core.of(this).runtime.getById({ id, options });
  }

  /** Leases a started sandbox that has these labels and no other holder. `null` if there is none. */
  async acquireLease(labels: Record<string, string>, options: LeaseOptions): Promise<SandboxLease | null> {
    const opened = await core.of(this).runtime.acquireLease({ labels, options });
    return opened && (await leaseOf(core.of(this).lease, opened, options.autoRenew));
  }

  /** Leases the sandbox of this name. `null` if it is leased, stopped or absent. */
  async acquireLeaseById(id: string, options: LeaseOptions): Promise<SandboxLease | null> {
    const opened = await core.of(this).runtime.acquireLeaseById({ id, options });
    return opened && (await leaseOf(core.of(this).lease, opened, options.autoRenew));
  }

  /** Renews and takes up a lease that any process acquired. Rejects with `MicrosandboxLeaseLostError` if it has passed on. */
  async resumeLease(handle: RuntimeHandle, token: number, options: LeaseOptions): Promise<SandboxLease> {
    const opened = await core.of(this).runtime.resumeLease({ handle, token, options });
    return await leaseOf(core.of(this).lease, opened, options.autoRenew);
  }

  /** The lease that a running sandbox is under, whoever holds it. `null` if it is free. */
  async getLease(handle: RuntimeHandle, options: AbortOptions = {}): Promise<LeaseInfo | null> {
    return await core.of(this).runtime.getLease({ handle, options });
  }

  /** What a sandbox is to the pool that made it, of any version. `null` if none did. */
  async getPoolMember(handle: RuntimeHandle, options: AbortOptions = {}): Promise<PoolMember | null> {
    return await core.of(this).runtime.getPoolMember({ handle, options });
  }

  /** Runs a shell command, and gives its streams byte for byte. */
  exec(handle: RuntimeHandle, command: string, options: CommandOptions & { encoding: "buffer" }): Promise<ExecBytesResult>;
  /** Runs a shell command. A non-zero exit is a result, not an error. */
  exec(handle: RuntimeHandle, command: string, options?: CommandOptions & { encoding?: "utf8" }): Promise<ExecResult>;
  async exec(handle: RuntimeHandle, command: string, options: CommandOptions & { encoding?: string } = {}): Promise<ExecResult | ExecBytesResult> {
    return await core.of(this).runtime.exec({ handle, command, options });
  }

  /** Starts a program, as `child_process.spawn` does. Every failure is an `error` event. */
  spawn(handle: RuntimeHandle, command: string, options: SpawnOptionsWithStdio): SandboxProcess<Writable | null, Readable | null>;
  spawn(handle: RuntimeHandle, command: string, args: readonly string[] | undefined, options: SpawnOptionsWithStdio): SandboxProcess<Writable | null, Readable | null>;
  spawn(handle: RuntimeHandle, command: string, options?: SpawnOptions): SandboxProcess;
  spawn(handle: RuntimeHandle, command: string, args?: readonly string[], options?: SpawnOptions): SandboxProcess;
  spawn(handle: RuntimeHandle, command: string, second?: readonly string[] | SpawnOptions, third?: SpawnOptions): SandboxProcess<Writable | null, Readable | null> {
    const hasArgs = typeof second !== "object" || second === null || Array.isArray(second);
    const [args, options] = hasArgs ? [second as readonly string[] | undefined, third] : [undefined, second as SpawnOptions];
    // Not imported, since that would load Node's streams with the package.
    const { spawn } = require("./process") as typeof Processes;
    return spawn(core.of(this), handle, command, args, options);
  }

  /** Like `exec`, with stdout and stderr apart as well. `sessionId` has no effect. */
  async runScript(
    handle: RuntimeHandle,
    options: CommandOptions & { command: string; sessionId?: string },
  ): Promise<RunScriptResult> {
    return await core.of(this).runtime.runScript({ handle, options });
  }

  /** Submits a durable run, whose command runs at most once for its session id. `suppressInputEcho` has no effect. */
  async startScript(
    handle: RuntimeHandle,
    options: DurableRunOptions & { command: string; suppressInputEcho?: boolean },
  ): Promise<AsyncRunStartResult> {
    return withGivenSessionId(options?.sessionId, await core.of(this).runtime.startScript({ handle, options }));
  }

  /** `startScript`, with the command as an argument. */
  async startExec(handle: RuntimeHandle, command: string, options: DurableRunOptions = {}): Promise<AsyncExecStartResult> {
    return withGivenSessionId(options?.sessionId, await core.of(this).runtime.startExec({ handle, command, options }));
  }

  async getScriptStatus(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncRunStatus> {
    return await core.of(this).runtime.getScriptStatus({ handle, sessionId, commandId });
  }

  async getExecStatus(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncExecStatus> {
    return await core.of(this).runtime.getExecStatus({ handle, sessionId, commandId });
  }

  /** The last 200,000 bytes of a run's output so far. `exitCode` is always `null`. */
  async getScriptLogs(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<RunScriptResult> {
    return await core.of(this).runtime.getScriptLogs({ handle, sessionId, commandId });
  }

  /** The exit code and the last 200,000 bytes of a run that has ended. */
  async getExecLogs(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<ExecResult> {
    return await core.of(this).runtime.getExecLogs({ handle, sessionId, commandId });
  }

  /** A durable run, to await, follow, write to, kill or remove. This does no I/O. */
  getRun(handle: RuntimeHandle, sessionId: string): DurableRun {
    return new GuestRun(core.of(this), handle, sessionId);
  }

  async listRuns(handle: RuntimeHandle, options: AbortOptions = {}): Promise<RunInfo[]> {
    return await core.of(this).runtime.listRuns({ handle, options });
  }

  /** Resolves once a server on the sandbox's loopback accepts a connection. */
  async waitForPort(handle: RuntimeHandle, port: number, options: WaitForPortOptions = {}): Promise<void> {
    await core.of(this).runtime.waitForPort({ handle, port, options });
  }

  /** Opens a TCP connection to a server on the sandbox's loopback. */
  async connect(handle: RuntimeHandle, port: number, options: ConnectOptions = {}): Promise<Duplex> {
    const opened = await core.of(this).runtime.connect({ handle, port, options });
    return (require("./streams") as typeof Streams).duplexOver(opened, options?.allowHalfOpen ?? false);
  }

  /** Listens on this machine, and passes each connection on to this sandbox's port. */
  async forwardPort(handle: RuntimeHandle, port: number, options: ForwardPortOptions = {}): Promise<PortForward> {
    const target = await core.of(this).runtime.forwardPort({ handle, port, options });
    return await (require("./forward") as typeof Forwards).listen(core.of(this).forward, target, options ?? {});
  }

  /** Opens a port on the sandbox's loopback that leads to this port of this machine's loopback, and to no other. */
  async exposeHostPort(handle: RuntimeHandle, port: number, options: ExposeHostPortOptions = {}): Promise<HostPortRoute> {
    const route = await core.of(this).runtime.exposeHostPort({ handle, port, options });
    return await (require("./route") as typeof Routes).serveRoute(core.of(this).route, route, Number(port));
  }

  /** The sandbox's files, through the calls of `node:fs/promises`, as the user who runs its commands. This does no I/O. */
  fs(handle: RuntimeHandle, options?: FileSystemOptions): SandboxFileSystem {
    const { guestFileSystem } = require("./fs") as typeof Files;
    return guestFileSystem(core.of(this).fs, handle, options);
  }

  /** An agent's tools for one user in one folder: searching, editing and a shell. This does no I/O. */
  workspace(handle: RuntimeHandle, options?: WorkspaceOptions): Workspace {
    return (require("./workspace") as typeof Workspaces).openWorkspace(core.of(this), handle, options);
  }

  /** A string `source` is a path on the host, and a Buffer is the content. Missing folders are made. */
  async uploadFile(
    handle: RuntimeHandle,
    source: string | Buffer,
    destination: string,
    options: UploadFileOptions = {},
  ): Promise<void> {
    await core.of(this).runtime.uploadFile({ handle, source, destination, options });
  }

  /** Has the effect of `uploadFile` on each file in turn, up to the first that fails. */
  async uploadBundle(handle: RuntimeHandle, options: UploadBundleOptions): Promise<void> {
    await core.of(this).runtime.uploadBundle({ handle, options });
  }

  /** Gives the file as a Buffer, or writes it to `destination` on the host. */
  downloadFile(handle: RuntimeHandle, source: string, destination?: undefined, options?: DownloadFileOptions): Promise<Buffer>;
  downloadFile(handle: RuntimeHandle, source: string, destination?: string, options?: DownloadFileOptions): Promise<Buffer | void>;
  async downloadFile(
    handle: RuntimeHandle,
    source: string,
    destination?: string,
    options: DownloadFileOptions = {},
  ): Promise<Buffer | void> {
    return await core.of(this).runtime.downloadFile({ handle, source, destination, options });
  }

  /** Copies a folder's contents into `guestDir`, keeping modes, links and empty folders. */
  async uploadDirectory(
    handle: RuntimeHandle,
    hostDir: string,
    guestDir: string,
    options: UploadDirectoryOptions = {},
  ): Promise<TransferResult> {
    return await core.of(this).runtime.uploadDirectory({ handle, hostDir, guestDir, options });
  }

  /** Copies a folder's contents into `hostDir`. Whatever the guest sends, nothing is written outside it. */
  async downloadDirectory(
    handle: RuntimeHandle,
    guestDir: string,
    hostDir: string,
    options: DownloadDirectoryOptions = {},
  ): Promise<TransferResult> {
    return await core.of(this).runtime.downloadDirectory({ handle, guestDir, hostDir, options });
  }

  /** The handle's `homeDir`, else the runtime's. */
  async getHomeDir(handle: RuntimeHandle): Promise<string> {
    return (await core.of(this).runtime.getHomeDir({ handle })) as string;
  }

  async getLabels(handle: RuntimeHandle): Promise<Record<string, string>> {
    return Object.fromEntries(await core.of(this).runtime.getLabels({ handle }));
  }

  /** Local only. */
  async getMetrics(handle: RuntimeHandle): Promise<SandboxMetrics> {
    return await core.of(this).runtime.getMetrics({ handle });
  }

  /** Has the guest stop itself this long from now. `Infinity` lifts the limit. Root in the guest can defeat it. */
  async setLifetime(handle: RuntimeHandle, lifetimeMs: number, options: AbortOptions = {}): Promise<SandboxLifetime> {
    return await core.of(this).runtime.setLifetime({ handle, lifetimeMs, options });
  }

  async getLifetime(handle: RuntimeHandle, options: AbortOptions = {}): Promise<SandboxLifetime> {
    return await core.of(this).runtime.getLifetime({ handle, options });
  }

  /** Gives a local sandbox's secrets these values and hosts. One that is left out is removed, and none can be added. */
  async updateSecrets(handle: RuntimeHandle, secrets: readonly SandboxSecret[]): Promise<void> {
    await core.of(this).runtime.updateSecrets({ handle, secrets });
  }

  /** Boots an owned sandbox again. */
  async start(handle: RuntimeHandle): Promise<RuntimeHandle> {
    return (await core.of(this).runtime.start({ handle })) ? { ...handle, state: "STARTED" } : handle;
  }

  /** Shuts an owned sandbox down, and keeps its disk. */
  async stop(handle: RuntimeHandle): Promise<void> {
    await core.of(this).runtime.stop({ handle });
  }

  /** Stops and removes an owned sandbox. If this fails the sandbox stays owned, so call it again. */
  async destroy(handle: RuntimeHandle): Promise<void> {
    await core.of(this).runtime.destroy({ handle });
  }

  /** Destroys an owned sandbox, and gives `true`. If it is running under a lease, it is left, and the result is `false`. */
  async destroyUnlessLeased(handle: RuntimeHandle): Promise<boolean> {
    return Boolean(await core.of(this).runtime.destroyUnlessLeased({ handle }));
  }

  /** Saves the disk of an owned, stopped, local sandbox. */
  async createSnapshot(handle: RuntimeHandle, name: string): Promise<SnapshotInfo> {
    return await core.of(this).runtime.createSnapshot({ handle, name });
  }

  async listSnapshots(): Promise<SnapshotInfo[]> {
    return await core.of(this).runtime.listSnapshots({});
  }

  async removeSnapshot(name: string): Promise<void> {
    await core.of(this).runtime.removeSnapshot({ name });
  }

  async listVolumes(): Promise<VolumeInfo[]> {
    return await core.of(this).runtime.listVolumes({});
  }

  /** Deletes a volume and all that it holds. One that a running sandbox mounts is refused. */
  async removeVolume(name: string): Promise<void> {
    await core.of(this).runtime.removeVolume({ name });
  }

  /** Builds a Dockerfile in a sandbox of its own. If nothing has changed, it gives the earlier image at once. */
  async buildImage(options: BuildImageOptions): Promise<BuiltImage> {
    return await core.of(this).runtime.buildImage({ options });
  }

  /** Those that this user has built on this machine, newest first. */
  async listBuiltImages(): Promise<BuiltImageInfo[]> {
    return await core.of(this).runtime.listBuiltImages({});
  }

  /** One that a local sandbox uses is refused. A registry keeps its copy. */
  async removeBuiltImage(image: string): Promise<void> {
    await core.of(this).runtime.removeBuiltImage({ image });
  }

  async listBuildCaches(): Promise<BuildCacheInfo[]> {
    return await core.of(this).runtime.listBuildCaches({});
  }

  async removeBuildCache(cacheKey: string): Promise<void> {
    await core.of(this).runtime.removeBuildCache({ cacheKey });
  }

  /** Checks what the backend needs, and changes nothing. */
  async diagnose(options: AbortOptions = {}): Promise<Diagnosis[]> {
    return await core.of(this).runtime.diagnose({ options });
  }

  /** Waits for pending reclamations, and drops connections. It stops no sandbox. Later calls reject. */
  async close(): Promise<void> {
    const tasks = [...partingTasksOf(this)];
    if (tasks.length > 0) await Promise.all(tasks.map((task) => task()));
    await core.of(this).runtime.close({});
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }
}

function badOption(field: string, message: string): Error {
  return Object.assign(new Error(message), { code: "invalidArgument", field });
}

/** A launch's handle has this key even if the runtime was given no `homeDir`. */
function withHomeDirKey({ id, state, homeDir, ...rest }: RuntimeHandle): RuntimeHandle {
  return { id, state, homeDir, ...rest };
}

/** The core sees a lone surrogate as U+FFFD, and the caller's id must come back as it was. */
function withGivenSessionId(sessionId: string | undefined, started: AsyncRunStartResult): AsyncRunStartResult {
  return { ...started, sessionId: sessionId ?? started.sessionId };
}
