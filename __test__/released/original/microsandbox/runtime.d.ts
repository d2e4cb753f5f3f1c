import { Buffer } from "node:buffer";
import type { AsyncExecStartResult, AsyncExecStatus, ExecOptions, ExecResult, LaunchOptions, RuntimeCapabilities, RuntimeHandle, WorkflowRuntime } from "../types.js";
import type { AsyncRunStartResult, AsyncRunStatus, RunScriptResult, SandboxCountOptions, SandboxLookupOptions, SandboxRuntime } from "../port.js";
export declare const MICROSANDBOX_RUN_ADMIT_SCRIPT: string;
export declare const MICROSANDBOX_RUN_STATUS_SCRIPT: string;
export declare const MICROSANDBOX_RUN_LOG_SCRIPT: string;
export type MicrosandboxStatus = "running" | "stopped" | "crashed" | "draining";
type MsbExecOutput = {
    readonly code: number;
    readonly success: boolean;
    stdout(): string;
    stderr(): string;
};
type MsbExecOptionsBuilder = {
    args(args: string[]): MsbExecOptionsBuilder;
    cwd(cwd: string): MsbExecOptionsBuilder;
    envs(vars: Record<string, string>): MsbExecOptionsBuilder;
    timeout(ms: number): MsbExecOptionsBuilder;
    tty(enabled: boolean): MsbExecOptionsBuilder;
};
type MsbFsOps = {
    write(path: string, data: Uint8Array | string): Promise<void>;
    read(path: string): Promise<Uint8Array>;
    readToString(path: string): Promise<string>;
    mkdir(path: string): Promise<void>;
    exists(path: string): Promise<boolean>;
    copyFromHost(hostPath: string, guestPath: string): Promise<void>;
    copyToHost(guestPath: string, hostPath: string): Promise<void>;
};
type MsbSandbox = {
    readonly name: string;
    exec(cmd: string, args?: Iterable<string>): Promise<MsbExecOutput>;
    execWith(cmd: string, configure: (b: MsbExecOptionsBuilder) => MsbExecOptionsBuilder): Promise<MsbExecOutput>;
    fs(): MsbFsOps;
    detach?(): Promise<void>;
};
type MsbSandboxHandle = {
    readonly name: string;
    readonly status: MicrosandboxStatus;
    readonly createdAt?: Date | null;
    readonly updatedAt?: Date | null;
    connect(): Promise<MsbSandbox>;
    connectWithTimeout(timeoutMs: number): Promise<MsbSandbox>;
    start(): Promise<MsbSandbox>;
    startDetached(): Promise<MsbSandbox>;
    stop(): Promise<void>;
    kill(): Promise<void>;
    remove(): Promise<void>;
};
type MsbSandboxPage = {
    sandboxes: MsbSandboxHandle[];
    nextCursor?: string;
};
type MsbSandboxListBuilder = {
    limit(limit: number): MsbSandboxListBuilder;
    cursor(cursor: string): MsbSandboxListBuilder;
    labels(labels: Record<string, string>): MsbSandboxListBuilder;
};
type MsbSandboxBuilder = {
    image(image: string): MsbSandboxBuilder;
    fromSnapshot(pathOrName: string): MsbSandboxBuilder;
    cpus(n: number): MsbSandboxBuilder;
    memory(mib: number): MsbSandboxBuilder;
    workdir(path: string): MsbSandboxBuilder;
    envs(vars: Record<string, string>): MsbSandboxBuilder;
    labels(labels: Record<string, string>): MsbSandboxBuilder;
    detached(enabled: boolean): MsbSandboxBuilder;
    idleTimeout(secs: number): MsbSandboxBuilder;
    maxDuration(secs: number): MsbSandboxBuilder;
    replace(): MsbSandboxBuilder;
    create(): Promise<MsbSandbox>;
};
type MsbSandboxStatics = {
    builder(name: string): MsbSandboxBuilder;
    get(name: string): Promise<MsbSandboxHandle | null>;
    listWith(configure: (b: MsbSandboxListBuilder) => MsbSandboxListBuilder): Promise<MsbSandboxPage>;
};
export type MicrosandboxSdk = {
    Sandbox: MsbSandboxStatics;
    withDefaultBackend<T>(backend: MicrosandboxBackend, fn: () => Promise<T> | T): Promise<T>;
};
export type MicrosandboxBackend = "local" | {
    kind: "cloud";
    url?: string;
    apiKey: string;
} | {
    kind: "cloud";
    profile: string;
};
export type MicrosandboxRuntimeOptions = {
    backend: MicrosandboxBackend;
    image?: string;
    snapshot?: string;
    homeDir: string;
    workdir?: string;
    cpus?: number;
    memoryMiB?: number;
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
    sdk?: MicrosandboxSdk;
    onReclaimFailure?: (sandboxName: string, error: unknown) => void;
};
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
export declare class MicrosandboxBackendPoisonedError extends Error {
    readonly name = "MicrosandboxBackendPoisonedError";
    constructor(cause: unknown);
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
export declare function __resetBackendGateForTests(): void;
export declare function __backendGateWaiterCountForTests(): number;
export declare class MicrosandboxRuntime implements SandboxRuntime, WorkflowRuntime {
    readonly id = "microsandbox";
    readonly capabilities: RuntimeCapabilities;
    readonly declaredCapabilities: {
        readonly warmLease: true;
        readonly lifecycle: true;
    };
    constructor(options: MicrosandboxRuntimeOptions);
    findByLabels(labels: Record<string, string>, options?: SandboxLookupOptions): Promise<RuntimeHandle | null>;
    findAllByLabels(labels: Record<string, string>, options?: SandboxLookupOptions): Promise<RuntimeHandle[]>;
    countByLabels(labels: Record<string, string>, options?: SandboxCountOptions): Promise<number>;
    getById(id: string, options?: {
        states?: readonly string[] | null;
        owned?: boolean;
        homeDir?: string;
        workdir?: string;
    }): Promise<RuntimeHandle | null>;
    launch(options?: LaunchOptions): Promise<RuntimeHandle>;
    launchDetached(options?: LaunchOptions): Promise<RuntimeHandle>;
    exec(handle: RuntimeHandle, command: string, options?: ExecOptions): Promise<ExecResult>;
    runScript(handle: RuntimeHandle, options: {
        command: string;
        sessionId?: string;
        cwd?: string;
        timeoutMs?: number;
        env?: Record<string, string>;
    }): Promise<RunScriptResult>;
    startScript(handle: RuntimeHandle, options: {
        command: string;
        sessionId?: string;
        cwd?: string;
        timeoutMs?: number;
        env?: Record<string, string>;
        suppressInputEcho?: boolean;
    }): Promise<AsyncRunStartResult>;
    getScriptStatus(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncRunStatus>;
    getScriptLogs(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<RunScriptResult>;
    startExec(handle: RuntimeHandle, command: string, options?: ExecOptions & {
        sessionId?: string;
    }): Promise<AsyncExecStartResult>;
    getExecStatus(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncExecStatus>;
    getExecLogs(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<ExecResult>;
    uploadFile(handle: RuntimeHandle, source: string | Buffer, destination: string): Promise<void>;
    uploadBundle(handle: RuntimeHandle, options: {
        files: Array<{
            source: string | Buffer;
            destination: string;
        }>;
    }): Promise<void>;
    downloadFile(handle: RuntimeHandle, source: string, destination?: string): Promise<Buffer | void>;
    getHomeDir(handle: RuntimeHandle): Promise<string>;
    start(handle: RuntimeHandle): Promise<RuntimeHandle>;
    stop(handle: RuntimeHandle): Promise<void>;
    destroy(handle: RuntimeHandle): Promise<void>;
}
export {};
