import type { Buffer } from "node:buffer";

/** Names a sandbox by its `id`. It is plain data, so it can be stored as JSON and used elsewhere. */
export interface RuntimeHandle {
  id: string;
  /** `"STARTED"` or `"STOPPED"`, as of the call that gave the handle. */
  state?: string;
  createdAt?: string;
  updatedAt?: string;
  /** Never set by this runtime. */
  lastActivityAt?: string;
  homeDir?: string;
  /** Where commands run when they give no `cwd`. */
  workdir?: string;
  /** On a lease's handle, which reaches the sandbox only while that lease holds. Store it with `id`. */
  leaseKey?: string;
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
  /** Stored as the label `label`. It has no effect on the name. */
  label?: string;
  /** At most 128 bytes. Defaults to `namePrefix` and a UUID. */
  name?: string;
  labels?: Record<string, string>;
  workdir?: string;
  /** Past this the launch rejects, and a sandbox that boots later is destroyed. */
  createTimeoutSeconds?: number;
}

export interface ExecOptions {
  cwd?: string;
  env?: Record<string, string>;
  /** Kills the command, and rejects with `code: "execTimeout"`. A durable run takes `killAfterMs` instead. */
  timeoutMs?: number;
}

export interface ExecResult {
  /** stdout, then stderr. */
  output: string;
  exitCode: number;
  /** Present when the start of the output was dropped, or a run's log could not hold all of it. */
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
  /** Present when the session already held this command, which was not started again. */
  reconciled?: true;
};

/** `exitCode` is `null` while the run goes on. */
export type AsyncRunStatus = { exitCode: number | null };
export type AsyncExecStartResult = AsyncRunStartResult;
export type AsyncExecStatus = AsyncRunStatus;

type ListingOptions = {
  /** `"STARTED"` or `"STOPPED"`, in any letter case. `"running"` means the first. Defaults to `["STARTED"]`. `null` means any state. */
  states?: readonly string[] | null;
  /** The page size and, for `findAllByLabels`, the most results. */
  limit?: number;
  pageSize?: number;
  /** For the whole listing. Defaults to `lookupTimeoutMs`. */
  timeoutMs?: number;
};

export type SandboxLookupOptions = ListingOptions & {
  /** Takes ownership of the results, so that `start`, `stop` and `destroy` act on them. */
  owned?: boolean;
  excludeIds?: readonly string[];
};

export type SandboxCountOptions = ListingOptions & {
  /** Stops counting here. */
  maxCount?: number;
};

export type BundleFile = {
  /** A string is a path on the host. A Buffer is the content. */
  source: string | Buffer;
  destination: string;
};

type BasicLaunchOptions = Pick<LaunchOptions, "name" | "env" | "labels" | "createTimeoutSeconds">;
type BasicScriptOptions = { command: string; sessionId?: string; timeoutMs?: number; env?: Record<string, string> };

/** The orchestration interface of `@agent-relay/sandbox`. */
export type SandboxRuntime = {
  readonly id: string;
  readonly declaredCapabilities?: { readonly warmLease?: boolean; readonly lifecycle?: boolean };
  /** Never set by this runtime. `@agent-relay/sandbox` gives it its shape, and `any` fits that in both directions. */
  readonly declaredCapabilityModes?: { readonly [capability: string]: any };
  findByLabels(labels: Record<string, string>, options?: SandboxLookupOptions): Promise<RuntimeHandle | null>;
  findAllByLabels(labels: Record<string, string>, options?: SandboxLookupOptions): Promise<RuntimeHandle[]>;
  countByLabels(labels: Record<string, string>, options?: SandboxCountOptions): Promise<number>;
  launch(options?: BasicLaunchOptions): Promise<RuntimeHandle>;
  launchDetached?(options?: BasicLaunchOptions): Promise<RuntimeHandle>;
  getById?(id: string, options?: Pick<SandboxLookupOptions, "states" | "owned">): Promise<RuntimeHandle | null>;
  uploadBundle(handle: RuntimeHandle, options: { files: BundleFile[] }): Promise<void>;
  runScript(handle: RuntimeHandle, options: BasicScriptOptions): Promise<RunScriptResult>;
  startScript?(
    handle: RuntimeHandle,
    options: BasicScriptOptions & { suppressInputEcho?: boolean },
  ): Promise<AsyncRunStartResult>;
  getScriptStatus?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncRunStatus>;
  getScriptLogs?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<RunScriptResult>;
  start?(handle: RuntimeHandle): Promise<RuntimeHandle>;
  stop?(handle: RuntimeHandle): Promise<void>;
  destroy(handle: RuntimeHandle): Promise<void>;
};

export type GetByIdOptions = {
  /** Defaults to any state. */
  states?: readonly string[] | null;
  owned?: boolean;
  /** Copied to the handle, as is `workdir`. */
  homeDir?: string;
  workdir?: string;
};

/** The workflow interface of `@agent-relay/sandbox`. */
export interface WorkflowRuntime {
  readonly id: string;
  readonly capabilities: RuntimeCapabilities;
  launch(options?: LaunchOptions): Promise<RuntimeHandle>;
  launchDetached?(options?: LaunchOptions): Promise<RuntimeHandle>;
  getById?(id: string, options?: GetByIdOptions): Promise<RuntimeHandle | null>;
  findAllByLabels?(
    labels: Record<string, string>,
    options?: Pick<SandboxLookupOptions, "states" | "limit" | "pageSize">,
  ): Promise<RuntimeHandle[]>;
  exec(handle: RuntimeHandle, command: string, options?: ExecOptions): Promise<ExecResult>;
  startExec?(
    handle: RuntimeHandle,
    command: string,
    options?: ExecOptions & { sessionId?: string },
  ): Promise<AsyncExecStartResult>;
  getExecStatus?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncExecStatus>;
  getExecLogs?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<ExecResult>;
  uploadFile(handle: RuntimeHandle, source: string | Buffer, destination: string): Promise<void>;
  downloadFile(handle: RuntimeHandle, source: string, destination?: string): Promise<Buffer | void>;
  getHomeDir(handle: RuntimeHandle): Promise<string>;
  start?(handle: RuntimeHandle): Promise<RuntimeHandle>;
  stop?(handle: RuntimeHandle): Promise<void>;
  destroy(handle: RuntimeHandle): Promise<void>;
}
