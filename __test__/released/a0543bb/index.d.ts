/// <reference types="node" />
/// <reference lib="esnext.disposable" />
import { Buffer } from "node:buffer";
export declare class MicrosandboxNameTooLongError extends Error {
    readonly name = "MicrosandboxNameTooLongError";
    readonly sandboxName: string;
    readonly byteLength: number;
    readonly maxByteLength = 128;
    constructor(sandboxName: string, byteLength: number);
}
export declare class MicrosandboxCreateTimeoutError extends Error {
    readonly name = "MicrosandboxCreateTimeoutError";
    readonly sandboxName: string;
    readonly timeoutMs: number;
    constructor(sandboxName: string, timeoutMs: number);
}
export declare class MicrosandboxLookupTimeoutError extends Error {
    readonly name = "MicrosandboxLookupTimeoutError";
    readonly timeoutMs: number;
    constructor(timeoutMs: number, description: string);
}
export declare class MicrosandboxPaginationError extends Error {
    readonly name = "MicrosandboxPaginationError";
    readonly pages: number;
    constructor(pages: number, detail: string);
}
export declare class MicrosandboxBackendBusyError extends Error {
    readonly name = "MicrosandboxBackendBusyError";
    readonly waitedMs: number;
    constructor(waitedMs: number);
}
export declare class MicrosandboxBackendPoisonedError extends Error {
    readonly name = "MicrosandboxBackendPoisonedError";
    constructor(cause: unknown);
}
export declare class MicrosandboxSessionConflictError extends Error {
    readonly name = "MicrosandboxSessionConflictError";
    readonly sessionId: string;
    constructor(sessionId: string);
}
export declare class MicrosandboxRunLostError extends Error {
    readonly name = "MicrosandboxRunLostError";
    readonly sessionId: string;
    readonly commandId: string;
    readonly reason: string;
    constructor(sessionId: string, commandId: string, reason: string);
}
export declare class MicrosandboxRunNotFinishedError extends Error {
    readonly name = "MicrosandboxRunNotFinishedError";
    readonly sessionId: string;
    readonly commandId: string;
    constructor(sessionId: string, commandId: string);
}
export declare class MicrosandboxUnknownOutcomeError extends Error {
    readonly name = "MicrosandboxUnknownOutcomeError";
    readonly sandboxName: string;
    constructor(sandboxName: string);
}
export declare class MicrosandboxStatusProbeError extends Error {
    readonly name = "MicrosandboxStatusProbeError";
    readonly sessionId: string;
    readonly commandId: string;
    readonly reason: "transport" | "unrecognized";
    readonly retryable = true;
    constructor(sessionId: string, commandId: string, reason: "transport" | "unrecognized", detail: string, cause?: unknown);
}
export declare class MicrosandboxLogReadError extends Error {
    readonly name = "MicrosandboxLogReadError";
    readonly sessionId: string;
    readonly path: string;
    constructor(sessionId: string, path: string, detail: string, cause?: unknown);
}
export declare class MicrosandboxRunTimeoutUnsupportedError extends Error {
    readonly name = "MicrosandboxRunTimeoutUnsupportedError";
    readonly sessionId: string;
    readonly timeoutMs: number;
    constructor(sessionId: string, timeoutMs: number);
}
export declare class MicrosandboxUnsupportedError extends Error {
    readonly name = "MicrosandboxUnsupportedError";
    readonly code = "unsupported";
    readonly feature: string;
    constructor(feature: string, reason: string);
}
export declare class MicrosandboxLeaseLostError extends Error {
    readonly name = "MicrosandboxLeaseLostError";
    readonly sandboxName: string;
    readonly token: number;
    constructor(sandboxName: string, token: number);
}
export interface RuntimeHandle {
    id: string;
    state?: string;
    createdAt?: string;
    updatedAt?: string;
    lastActivityAt?: string;
    homeDir?: string;
    workdir?: string;
}
export type IsolationLevel = "none" | "process" | "strong" | "unknown";
export interface RuntimeCapabilities {
    pty: boolean;
    snapshots: boolean;
    isolation: IsolationLevel;
    persistentHandle: boolean;
    streamingLogs: boolean;
}
export interface LaunchOptions {
    env?: Record<string, string>;
    label?: string;
    name?: string;
    labels?: Record<string, string>;
    workdir?: string;
    createTimeoutSeconds?: number;
}
export interface ExecOptions {
    cwd?: string;
    env?: Record<string, string>;
    timeoutMs?: number;
}
export interface ExecResult {
    output: string;
    exitCode: number;
    truncated?: boolean;
}
export type RunScriptResult = {
    output: string;
    stdout?: string;
    stderr?: string;
    exitCode: number | null;
    cmdId?: string;
    truncated?: boolean;
};
export type AsyncRunStartResult = {
    sessionId: string;
    commandId: string;
    reconciled?: true;
};
export type AsyncRunStatus = {
    exitCode: number | null;
};
export type AsyncExecStartResult = AsyncRunStartResult;
export type AsyncExecStatus = AsyncRunStatus;
type ListingOptions = {
    states?: readonly string[] | null;
    limit?: number;
    pageSize?: number;
    timeoutMs?: number;
};
export type SandboxLookupOptions = ListingOptions & {
    owned?: boolean;
    excludeIds?: readonly string[];
};
export type SandboxCountOptions = ListingOptions & {
    maxCount?: number;
};
export type BundleFile = {
    source: string | Buffer;
    destination: string;
};
type PortLaunchOptions = Pick<LaunchOptions, "name" | "env" | "labels" | "createTimeoutSeconds">;
type PortScriptOptions = {
    command: string;
    sessionId?: string;
    timeoutMs?: number;
    env?: Record<string, string>;
};
export type SandboxRuntime = {
    readonly id: string;
    readonly declaredCapabilities?: {
        readonly warmLease?: boolean;
        readonly lifecycle?: boolean;
    };
    findByLabels(labels: Record<string, string>, options?: SandboxLookupOptions): Promise<RuntimeHandle | null>;
    findAllByLabels(labels: Record<string, string>, options?: SandboxLookupOptions): Promise<RuntimeHandle[]>;
    countByLabels(labels: Record<string, string>, options?: SandboxCountOptions): Promise<number>;
    launch(options?: PortLaunchOptions): Promise<RuntimeHandle>;
    launchDetached?(options?: PortLaunchOptions): Promise<RuntimeHandle>;
    getById?(id: string, options?: Pick<SandboxLookupOptions, "states" | "owned">): Promise<RuntimeHandle | null>;
    uploadBundle(handle: RuntimeHandle, options: {
        files: BundleFile[];
    }): Promise<void>;
    runScript(handle: RuntimeHandle, options: PortScriptOptions): Promise<RunScriptResult>;
    startScript?(handle: RuntimeHandle, options: PortScriptOptions & {
        suppressInputEcho?: boolean;
    }): Promise<AsyncRunStartResult>;
    getScriptStatus?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncRunStatus>;
    getScriptLogs?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<RunScriptResult>;
    start?(handle: RuntimeHandle): Promise<RuntimeHandle>;
    stop?(handle: RuntimeHandle): Promise<void>;
    destroy(handle: RuntimeHandle): Promise<void>;
};
export type GetByIdOptions = {
    states?: readonly string[] | null;
    owned?: boolean;
    homeDir?: string;
    workdir?: string;
};
export interface WorkflowRuntime {
    readonly id: string;
    readonly capabilities: RuntimeCapabilities;
    launch(options?: LaunchOptions): Promise<RuntimeHandle>;
    launchDetached?(options?: LaunchOptions): Promise<RuntimeHandle>;
    getById?(id: string, options?: GetByIdOptions): Promise<RuntimeHandle | null>;
    findAllByLabels?(labels: Record<string, string>, options?: Pick<SandboxLookupOptions, "states" | "limit" | "pageSize">): Promise<RuntimeHandle[]>;
    exec(handle: RuntimeHandle, command: string, options?: ExecOptions): Promise<ExecResult>;
    startExec?(handle: RuntimeHandle, command: string, options?: ExecOptions & {
        sessionId?: string;
    }): Promise<AsyncExecStartResult>;
    getExecStatus?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncExecStatus>;
    getExecLogs?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<ExecResult>;
    uploadFile(handle: RuntimeHandle, source: string | Buffer, destination: string): Promise<void>;
    downloadFile(handle: RuntimeHandle, source: string, destination?: string): Promise<Buffer | void>;
    getHomeDir(handle: RuntimeHandle): Promise<string>;
    start?(handle: RuntimeHandle): Promise<RuntimeHandle>;
    stop?(handle: RuntimeHandle): Promise<void>;
    destroy(handle: RuntimeHandle): Promise<void>;
}
export type MicrosandboxBackend = "local" | {
    kind: "cloud";
    url?: string;
    apiKey: string;
} | {
    kind: "cloud";
    profile: string;
};
export type MicrosandboxStatus = "running" | "stopped" | "crashed" | "draining";
export type MicrosandboxSdk = SdkModule<MicrosandboxStatus>;
type SdkModule<Status extends string> = {
    Sandbox: {
        builder(name: string): SdkSandboxBuilder;
        get(name: string): Promise<SdkHandle<Status> | null>;
        listWith(configure: (b: SdkListBuilder) => SdkListBuilder): Promise<{
            sandboxes: SdkHandle<Status>[];
            nextCursor?: string;
        }>;
    };
    withDefaultBackend<T>(backend: MicrosandboxBackend, fn: () => Promise<T> | T): Promise<T>;
};
type SdkSandboxBuilder = {
    image(image: string): SdkSandboxBuilder;
    fromSnapshot(pathOrName: string): SdkSandboxBuilder;
    cpus(n: number): SdkSandboxBuilder;
    memory(mib: number): SdkSandboxBuilder;
    workdir(path: string): SdkSandboxBuilder;
    envs(vars: Record<string, string>): SdkSandboxBuilder;
    labels(labels: Record<string, string>): SdkSandboxBuilder;
    detached(enabled: boolean): SdkSandboxBuilder;
    idleTimeout(secs: number): SdkSandboxBuilder;
    maxDuration(secs: number): SdkSandboxBuilder;
    replace(): SdkSandboxBuilder;
    create(): Promise<SdkSandbox>;
};
type SdkListBuilder = {
    limit(limit: number): SdkListBuilder;
    cursor(cursor: string): SdkListBuilder;
    labels(labels: Record<string, string>): SdkListBuilder;
};
type SdkHandle<Status extends string = MicrosandboxStatus> = {
    readonly name: string;
    readonly status: Status;
    readonly createdAt?: Date | null;
    readonly updatedAt?: Date | null;
    connect(): Promise<SdkSandbox>;
    connectWithTimeout(timeoutMs: number): Promise<SdkSandbox>;
    start(): Promise<SdkSandbox>;
    startDetached(): Promise<SdkSandbox>;
    stop(): Promise<void>;
    kill(): Promise<void>;
    remove(): Promise<void>;
};
type SdkSandbox = {
    readonly name: string;
    exec(cmd: string, args?: Iterable<string>): Promise<SdkExecOutput>;
    execWith(cmd: string, configure: (b: SdkExecBuilder) => SdkExecBuilder): Promise<SdkExecOutput>;
    fs(): SdkFs;
    detach?(): Promise<void>;
};
type SdkExecBuilder = {
    args(args: string[]): SdkExecBuilder;
    cwd(cwd: string): SdkExecBuilder;
    envs(vars: Record<string, string>): SdkExecBuilder;
    timeout(ms: number): SdkExecBuilder;
    tty(enabled: boolean): SdkExecBuilder;
};
type SdkExecOutput = {
    readonly code: number;
    readonly success: boolean;
    stdout(): string;
    stderr(): string;
};
type SdkFs = {
    write(path: string, data: Uint8Array | string): Promise<void>;
    read(path: string): Promise<Uint8Array>;
    readToString(path: string): Promise<string>;
    mkdir(path: string): Promise<void>;
    exists(path: string): Promise<boolean>;
    copyFromHost(hostPath: string, guestPath: string): Promise<void>;
    copyToHost(guestPath: string, hostPath: string): Promise<void>;
};
export interface AbortOptions {
    signal?: AbortSignal;
}
export type NetworkPolicy = "none" | {
    allow: readonly string[];
};
export interface SandboxSecret {
    env: string;
    value: string;
    hosts: readonly string[];
}
export interface SandboxSettings {
    image?: string;
    workdir?: string;
    cpus?: number;
    memoryMiB?: number;
    diskMiB?: number;
    user?: string;
    registryAuth?: {
        username: string;
        password: string;
    };
    network?: NetworkPolicy;
    secrets?: readonly SandboxSecret[];
}
export type MicrosandboxRuntimeOptions = Pick<SandboxSettings, keyof SandboxSettings> & {
    backend: MicrosandboxBackend;
    snapshot?: string;
    homeDir: string;
    idleTimeoutSeconds?: number;
    maxDurationSeconds?: number;
    replaceExisting?: boolean;
    namePrefix?: string;
    runStateDir?: string;
    shell?: string;
    connectTimeoutMs?: number;
    lookupTimeoutMs?: number;
    listPageSize?: number;
    backendQueueTimeoutMs?: number;
    maxOutputBytes?: number;
    sdk?: MicrosandboxSdk;
    onReclaimFailure?: (sandboxName: string, error: unknown) => void;
    logger?: (record: LogRecord) => void;
};
export interface LogRecord {
    level: "trace" | "debug" | "info" | "warn" | "error";
    message: string;
    operation?: string;
    sandbox?: string;
    durationMs?: number;
}
export interface MicrosandboxLaunchOptions extends LaunchOptions, SandboxSettings, AbortOptions {
    onProgress?: (progress: LaunchProgress) => void;
}
export interface LaunchProgress {
    stage: "resolving" | "pulling" | "unpacking" | "booting" | "ready";
    downloadedBytes?: number;
    totalBytes?: number;
}
export interface CommandOptions extends ExecOptions, AbortOptions {
    stdin?: string | Buffer;
    onStdout?: (text: string) => void;
    onStderr?: (text: string) => void;
    maxOutputBytes?: number;
}
export interface DurableRunOptions extends ExecOptions, AbortOptions {
    sessionId?: string;
    killAfterMs?: number;
    keepAwake?: boolean;
}
export interface DirectoryOptions extends AbortOptions {
    exclude?: readonly string[];
    onProgress?: (progress: TransferProgress) => void;
}
export interface DownloadDirectoryOptions extends DirectoryOptions {
    maxBytes?: number;
    maxEntries?: number;
}
export interface TransferProgress {
    entries: number;
    bytes: number;
}
export interface LeaseOptions extends AbortOptions {
    ttlMs: number;
}
export interface Run {
    readonly sessionId: string;
    output(options?: RunOutputOptions): AsyncGenerator<RunChunk<Buffer>, void, undefined>;
    text(options?: RunOutputOptions): AsyncGenerator<RunChunk<string>, void, undefined>;
    wait(options?: AbortOptions): Promise<RunOutcome>;
    kill(options?: {
        graceMs?: number;
    }): Promise<void>;
    remove(): Promise<void>;
}
export interface RunOutputOptions extends AbortOptions {
    from?: number;
    follow?: boolean;
}
export interface RunChunk<Data> {
    data: Data;
    nextOffset: number;
}
export interface RunOutcome {
    exitCode: number;
    reason: "exited" | "killed" | "timed-out";
}
export interface RunInfo {
    sessionId: string | null;
    commandId: string;
    state: "running" | "exited" | "killed" | "timed-out" | "lost";
    exitCode: number | null;
}
export interface Lease extends AsyncDisposable {
    readonly handle: RuntimeHandle;
    readonly token: number;
    readonly expiresAt: string;
    renew(): Promise<void>;
    release(): Promise<void>;
}
export interface SandboxMetrics {
    sampledAt: string;
    uptimeMs: number;
    cpuPercent: number;
    cpuTimeMs: number;
    memoryBytes: number;
    memoryLimitBytes: number;
    diskReadBytes: number;
    diskWriteBytes: number;
    diskUsedBytes?: number;
    diskFreeBytes?: number;
    networkReceivedBytes: number;
    networkSentBytes: number;
}
export interface SnapshotInfo {
    name: string;
    image: string;
    createdAt: string;
    sizeBytes?: number;
}
export declare class MicrosandboxRuntime implements SandboxRuntime, WorkflowRuntime, AsyncDisposable {
    #private;
    readonly id = "microsandbox";
    readonly capabilities: RuntimeCapabilities;
    readonly declaredCapabilities: {
        readonly warmLease: true;
        readonly lifecycle: true;
    };
    constructor(options: Omit<MicrosandboxRuntimeOptions, "sdk"> & {
        sdk: SdkModule<string>;
    });
    constructor(options: MicrosandboxRuntimeOptions);
    launch(options?: MicrosandboxLaunchOptions): Promise<RuntimeHandle>;
    launchDetached(options?: MicrosandboxLaunchOptions): Promise<RuntimeHandle>;
    findByLabels(labels: Record<string, string>, options?: SandboxLookupOptions & AbortOptions): Promise<RuntimeHandle | null>;
    findAllByLabels(labels: Record<string, string>, options?: SandboxLookupOptions & AbortOptions): Promise<RuntimeHandle[]>;
    countByLabels(labels: Record<string, string>, options?: SandboxCountOptions & AbortOptions): Promise<number>;
    getById(id: string, options?: GetByIdOptions & AbortOptions): Promise<RuntimeHandle | null>;
    acquireLease(labels: Record<string, string>, options: LeaseOptions): Promise<Lease | null>;
    exec(handle: RuntimeHandle, command: string, options?: CommandOptions): Promise<ExecResult>;
    runScript(handle: RuntimeHandle, options: CommandOptions & {
        command: string;
        sessionId?: string;
    }): Promise<RunScriptResult>;
    startScript(handle: RuntimeHandle, options: DurableRunOptions & {
        command: string;
        suppressInputEcho?: boolean;
    }): Promise<AsyncRunStartResult>;
    startExec(handle: RuntimeHandle, command: string, options?: DurableRunOptions): Promise<AsyncExecStartResult>;
    getScriptStatus(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncRunStatus>;
    getExecStatus(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncExecStatus>;
    getScriptLogs(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<RunScriptResult>;
    getExecLogs(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<ExecResult>;
    getRun(handle: RuntimeHandle, sessionId: string): Run;
    listRuns(handle: RuntimeHandle, options?: AbortOptions): Promise<RunInfo[]>;
    uploadFile(handle: RuntimeHandle, source: string | Buffer, destination: string, options?: AbortOptions): Promise<void>;
    uploadBundle(handle: RuntimeHandle, options: {
        files: BundleFile[];
    } & AbortOptions): Promise<void>;
    downloadFile(handle: RuntimeHandle, source: string, destination?: undefined, options?: AbortOptions): Promise<Buffer>;
    downloadFile(handle: RuntimeHandle, source: string, destination?: string, options?: AbortOptions): Promise<Buffer | void>;
    uploadDirectory(handle: RuntimeHandle, hostDir: string, guestDir: string, options?: DirectoryOptions): Promise<TransferProgress>;
    downloadDirectory(handle: RuntimeHandle, guestDir: string, hostDir: string, options?: DownloadDirectoryOptions): Promise<TransferProgress>;
    getHomeDir(handle: RuntimeHandle): Promise<string>;
    getLabels(handle: RuntimeHandle): Promise<Record<string, string>>;
    getMetrics(handle: RuntimeHandle): Promise<SandboxMetrics>;
    start(handle: RuntimeHandle): Promise<RuntimeHandle>;
    stop(handle: RuntimeHandle): Promise<void>;
    destroy(handle: RuntimeHandle): Promise<void>;
    createSnapshot(handle: RuntimeHandle, name: string): Promise<SnapshotInfo>;
    listSnapshots(): Promise<SnapshotInfo[]>;
    removeSnapshot(name: string): Promise<void>;
    close(): Promise<void>;
    [Symbol.asyncDispose](): Promise<void>;
}
export {};
