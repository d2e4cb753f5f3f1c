// Generated from ts/index.ts by `npm run build:types`.
/// <reference types="node" />
/// <reference lib="esnext.disposable" />

import { Buffer } from 'node:buffer';
import { EventEmitter } from 'node:events';
import { Dirent, Mode, PathLike } from 'node:fs';
import * as NodeFs from 'node:fs/promises';
import { Duplex, Readable, Writable } from 'node:stream';

/** The name is the sandbox's identity, so it is refused rather than shortened. */
export declare class MicrosandboxNameTooLongError extends Error {
	readonly name = "MicrosandboxNameTooLongError";
	readonly code: string;
	readonly sandboxName: string;
	readonly byteLength: number;
	readonly maxByteLength = 128;
	constructor(sandboxName: string, byteLength: number);
}
/** `createTimeoutSeconds` passed before the sandbox had booted. */
export declare class MicrosandboxCreateTimeoutError extends Error {
	readonly name = "MicrosandboxCreateTimeoutError";
	readonly code: string;
	readonly sandboxName: string;
	readonly timeoutMs: number;
	constructor(sandboxName: string, timeoutMs: number);
}
/** A label lookup passed its deadline. No partial result is given. */
export declare class MicrosandboxLookupTimeoutError extends Error {
	readonly name = "MicrosandboxLookupTimeoutError";
	readonly code: string;
	readonly timeoutMs: number;
	constructor(timeoutMs: number, description: string);
}
/** A listing could not be read to an end that can be trusted. */
export declare class MicrosandboxPaginationError extends Error {
	readonly name = "MicrosandboxPaginationError";
	readonly code: string;
	readonly pages: number;
	constructor(pages: number, detail: string);
}
/** With an injected `sdk`, calls on another backend held the gate too long. It is safe to retry. */
export declare class MicrosandboxBackendBusyError extends Error {
	readonly name = "MicrosandboxBackendBusyError";
	readonly code: string;
	readonly waitedMs: number;
	constructor(waitedMs: number);
}
/** An injected `sdk` failed to restore its default backend, so no later call can know where it would go. */
export declare class MicrosandboxBackendPoisonedError extends Error {
	readonly name = "MicrosandboxBackendPoisonedError";
	readonly code: string;
	constructor(cause: unknown);
}
/** The session id already belongs to another command. */
export declare class MicrosandboxSessionConflictError extends Error {
	readonly name = "MicrosandboxSessionConflictError";
	readonly code: string;
	readonly sessionId: string;
	constructor(sessionId: string);
}
/** A durable run will never give an exit code. */
export declare class MicrosandboxRunLostError extends Error {
	readonly name = "MicrosandboxRunLostError";
	/** `"runLost"`, or `"runNotFound"` if the session has no record: it was never submitted, or has been removed. */
	readonly code: string;
	readonly sessionId: string;
	readonly commandId: string;
	readonly reason: string;
	constructor(sessionId: string, commandId: string, reason: string);
}
/** The call needs a run that has ended, and this one has not. */
export declare class MicrosandboxRunNotFinishedError extends Error {
	readonly name = "MicrosandboxRunNotFinishedError";
	readonly code: string;
	readonly sessionId: string;
	readonly commandId: string;
	constructor(sessionId: string, commandId: string);
}
/** An injected `sdk` gave no exit code for a command. */
export declare class MicrosandboxUnknownOutcomeError extends Error {
	readonly name = "MicrosandboxUnknownOutcomeError";
	readonly code: string;
	readonly sandboxName: string;
	constructor(sandboxName: string);
}
/** Asking for a run's status taught nothing. The run is untouched, so ask again. */
export declare class MicrosandboxStatusProbeError extends Error {
	readonly name = "MicrosandboxStatusProbeError";
	readonly code: string;
	readonly sessionId: string;
	readonly commandId: string;
	/** Whether the probe failed, or gave an answer that the protocol does not have. */
	readonly reason: "transport" | "unrecognized";
	readonly retryable = true;
	constructor(sessionId: string, commandId: string, reason: "transport" | "unrecognized", detail: string, cause?: unknown);
}
/** A run's log could not be read, which is not the same as an empty log. */
export declare class MicrosandboxLogReadError extends Error {
	readonly name = "MicrosandboxLogReadError";
	readonly code: string;
	readonly sessionId: string;
	readonly path: string;
	constructor(sessionId: string, path: string, detail: string, cause?: unknown);
}
/** A durable run was given `timeoutMs`, which could only have limited its submission. */
export declare class MicrosandboxRunTimeoutUnsupportedError extends Error {
	readonly name = "MicrosandboxRunTimeoutUnsupportedError";
	readonly code: string;
	readonly sessionId: string;
	readonly timeoutMs: number;
	constructor(sessionId: string, timeoutMs: number);
}
/** The backend or the injected `sdk` cannot do this. Nothing was created or run. */
export declare class MicrosandboxUnsupportedError extends Error {
	readonly name = "MicrosandboxUnsupportedError";
	readonly code = "unsupported";
	/** The option or method. */
	readonly feature: string;
	constructor(feature: string, reason: string);
}
/** The lease was released, or it expired and has passed to another holder. */
export declare class MicrosandboxLeaseLostError extends Error {
	readonly name = "MicrosandboxLeaseLostError";
	readonly code: string;
	readonly sandboxName: string;
	readonly token: number;
	constructor(sandboxName: string, token: number);
}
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
export type AsyncRunStatus = {
	exitCode: number | null;
};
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
type BasicScriptOptions = {
	command: string;
	sessionId?: string;
	timeoutMs?: number;
	env?: Record<string, string>;
};
/** The orchestration interface of `@agent-relay/sandbox`. */
export type SandboxRuntime = {
	readonly id: string;
	readonly declaredCapabilities?: {
		readonly warmLease?: boolean;
		readonly lifecycle?: boolean;
	};
	/** Never set by this runtime. `@agent-relay/sandbox` gives it its shape, and `any` fits that in both directions. */
	readonly declaredCapabilityModes?: {
		readonly [capability: string]: any;
	};
	findByLabels(labels: Record<string, string>, options?: SandboxLookupOptions): Promise<RuntimeHandle | null>;
	findAllByLabels(labels: Record<string, string>, options?: SandboxLookupOptions): Promise<RuntimeHandle[]>;
	countByLabels(labels: Record<string, string>, options?: SandboxCountOptions): Promise<number>;
	launch(options?: BasicLaunchOptions): Promise<RuntimeHandle>;
	launchDetached?(options?: BasicLaunchOptions): Promise<RuntimeHandle>;
	getById?(id: string, options?: Pick<SandboxLookupOptions, "states" | "owned">): Promise<RuntimeHandle | null>;
	uploadBundle(handle: RuntimeHandle, options: {
		files: BundleFile[];
	}): Promise<void>;
	runScript(handle: RuntimeHandle, options: BasicScriptOptions): Promise<RunScriptResult>;
	startScript?(handle: RuntimeHandle, options: BasicScriptOptions & {
		suppressInputEcho?: boolean;
	}): Promise<AsyncRunStartResult>;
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
/** Where sandboxes run. There is no default, since `"local"` runs workloads on this machine. */
export type MicrosandboxBackend = "local" | {
	kind: "cloud"; /** Defaults to the hosted service. */
	url?: string;
	apiKey: string;
} | {
	kind: "cloud"; /** A profile in microsandbox's `config.json`. */
	profile: string;
};
export type MicrosandboxStatus = "running" | "stopped" | "crashed" | "draining";
/** The part of the `microsandbox` module that an injected `sdk` must have. */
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
	/** Aborting rejects the call with the signal's reason. */
	signal?: AbortSignal;
}
/** `"none"` gives no network interface. `allow` lists domains, `*.` suffixes and CIDRs, and denies the rest. */
export type NetworkPolicy = "none" | {
	allow: readonly string[];
};
/** The guest sees a placeholder in `env`. The value replaces it only in requests to `hosts`. */
export interface SandboxSecret {
	env: string;
	value: string;
	/** Domains and `*.` suffixes. */
	hosts: readonly string[];
}
/** A folder of this machine, read-only by default, or a named volume, which is writable by default and made if it is missing. */
export type SandboxMount = {
	guestPath: string;
	readOnly?: boolean;
} & ({
	hostPath: string;
	volume?: undefined;
} | {
	volume: string;
	hostPath?: undefined;
});
/** Settings of a runtime that a launch may replace. */
export interface SandboxSettings {
	/** An OCI image. */
	image?: string;
	workdir?: string;
	cpus?: number;
	memoryMiB?: number;
	/** The size of the writable disk. Defaults to 4096. */
	diskMiB?: number;
	/** The backend stops a sandbox that has had no client for this long. */
	idleTimeoutSeconds?: number;
	/** The backend stops a sandbox this long after each boot. Nothing can move that. */
	maxDurationSeconds?: number;
	/** The guest stops itself this long after each boot, unless `setLifetime` moves that. In a pool it counts from each `acquire`. */
	lifetimeMs?: number;
	/** Who runs commands: a name, a uid or `uid:gid`. Defaults to the image's user. */
	user?: string;
	/** Credentials for pulling `image` from a private registry. */
	registryAuth?: {
		username: string;
		password: string;
	};
	/** Unset, the guest reaches the public internet but no private address. */
	network?: NetworkPolicy;
	secrets?: readonly SandboxSecret[];
	mounts?: readonly SandboxMount[];
}
export type MicrosandboxRuntimeOptions = Pick<SandboxSettings, keyof SandboxSettings> & {
	backend: MicrosandboxBackend;
	/** A local snapshot to boot, in place of `image`. One of the two is required. */
	snapshot?: string;
	/** microsandbox's folder on this machine, for the local backend. Defaults to `MSB_HOME`, else `~/.microsandbox`. */
	home?: string;
	/** The home directory in the guest, which `getHomeDir` reports and `~` in a guest path stands for. */
	homeDir: string;
	/** Variables for every sandbox that it launches. A launch's own go over them. */
	env?: Record<string, string>;
	/** Lets a launch destroy whichever sandbox holds its name. Local only. Defaults to `false`. */
	replaceExisting?: boolean;
	/** Starts each generated name. */
	namePrefix?: string;
	/** The guest folder for the records of durable runs. Defaults to `/tmp/microsandbox-run`. */
	runStateDir?: string;
	/** Defaults to `/bin/sh`. */
	shell?: string;
	/** Defaults to 10,000. */
	connectTimeoutMs?: number;
	/** For a whole label lookup. Defaults to 10,000. */
	lookupTimeoutMs?: number;
	/** Defaults to 100, which is also the most. */
	listPageSize?: number;
	/** With an injected `sdk`, how long a call waits for another backend's calls. Defaults to 30,000. */
	backendQueueTimeoutMs?: number;
	/** How much of the end of each stream a command returns. Defaults to 64 MiB. */
	maxOutputBytes?: number;
	/** The `maxLogBytes` of a durable run that gives none. Unset, a log may fill the disk. */
	maxLogBytes?: number;
	/**
	 * Makes file calls match commands: what they make belongs to the user who runs the commands, a
	 * host file keeps its mode, and a relative guest path starts at the workdir. Defaults to `true`, and to
	 * `false` with an injected `sdk`. With `false`, files are written as root, from `/`.
	 */
	filesAsUser?: boolean;
	/** A double or a wrapper of the npm SDK, called in place of the built-in provider. */
	sdk?: MicrosandboxSdk;
	/** Hears of a sandbox that no caller received, and that may still exist. What it throws is ignored. */
	onReclaimFailure?: (sandboxName: string, error: unknown) => void;
	/** Receives this runtime's log records. What it throws is ignored. */
	logger?: (record: LogRecord) => void;
};
/** Never holds a command, an env value or a key. */
export interface LogRecord {
	level: "trace" | "debug" | "info" | "warn" | "error";
	message: string;
	/** The method whose call caused the record. */
	operation?: string;
	sandbox?: string;
	durationMs?: number;
}
export interface MicrosandboxLaunchOptions extends LaunchOptions, SandboxSettings, AbortOptions {
	/** A local snapshot to boot, in place of an image. */
	snapshot?: string;
	/** If it throws before the sandbox is ready, the launch is aborted with that error. */
	onProgress?: (progress: LaunchProgress) => void;
}
export interface GetOrLaunchOptions extends MicrosandboxLaunchOptions {
	name: string;
	/** Claims a sandbox that exists. One that this call creates is always owned. */
	owned?: boolean;
}
/** The first three stages come only when the local backend has to pull the image. */
export interface LaunchProgress {
	stage: "resolving" | "pulling" | "unpacking" | "booting" | "ready";
	/** While pulling, over all layers, as is `totalBytes` if the registry gives it. */
	downloadedBytes?: number;
	totalBytes?: number;
}
export interface CommandOptions extends ExecOptions, AbortOptions {
	/** A name, a uid or `uid:gid`, in place of the sandbox's user. */
	user?: string | number;
	/** At most 256 MiB, followed by end of file. */
	stdin?: string | Buffer;
	/** Gets output as it arrives, never splitting a character. If it throws, the command is killed and the call rejects. */
	onStdout?: (text: string) => void;
	onStderr?: (text: string) => void;
	/** Replaces the runtime's value. */
	maxOutputBytes?: number;
}
/** Aborting stops the wait for the submission. The run may have started, so submit again to find out. */
export interface DurableRunOptions extends ExecOptions, AbortOptions {
	/** Submitting the same command under the same id adopts the run rather than starting another. */
	sessionId?: string;
	/** The guest kills the run's process tree after this long, with no client connected. */
	killAfterMs?: number;
	/** The guest kills a run that prints more than this. Replaces the runtime's value, and `Infinity` lifts that. */
	maxLogBytes?: number;
	/** Holds off `idleTimeoutSeconds` until the run ends, for as long as this process lives. */
	keepAwake?: boolean;
	/** A name, a uid or `uid:gid`, in place of the sandbox's user. */
	user?: string | number;
	/** Keeps stdin open, with or without a client, for the run's `write` and `endInput`. */
	interactive?: boolean;
	/** Keeps stderr in a log of its own, for `output({ stream: "stderr" })`. */
	separateStderr?: boolean;
	/** Makes it an `interactive` run on a terminal of this size, for `attach`. */
	tty?: {
		cols: number;
		rows: number;
	};
	/** The guest kills the run and removes its record once no client has been attached for this long. */
	abandonAfterMs?: number;
}
export interface FileAccess {
	/** Permission bits, such as `0o755` or `"755"`. Unset, a file that exists keeps its own. */
	mode?: number | string;
	/** A name, a uid or `uid:gid`. It gets the file, and the folders that are made for it. */
	owner?: string | number;
}
export interface UploadFileOptions extends FileAccess, AbortOptions {
}
/** Its `mode` and `owner` are for the files that give none. */
export interface UploadBundleOptions extends FileAccess, AbortOptions {
	files: Array<BundleFile & FileAccess>;
}
export interface DownloadFileOptions extends AbortOptions {
	/** Rejects rather than take a larger file. Defaults to 4 GiB on the built-in provider, and `Infinity` lifts that. */
	maxBytes?: number;
}
export interface DirectoryOptions extends AbortOptions {
	/** Globs. One without a `/` matches a name at any depth; one with a `/`, a path from the top folder or a whole path. */
	exclude?: readonly string[];
	/** Gives each file and folder the times of its source, in whole seconds. */
	preserveTimestamps?: boolean;
	/** Leaves out and reports an entry that is gone by the time that it is read, rather than reject. */
	skipVanished?: boolean;
	/** Sends only what differs from the destination, in content, mode or owner. */
	skipUnchanged?: boolean;
	/** Removes from the destination what the source lacks, unless it is excluded or ignored. */
	delete?: boolean;
	/** Copies what git tracks, and what it does not ignore. A list adds lines in the syntax of `.gitignore`. */
	gitignore?: boolean | readonly string[];
	/** If it throws, the transfer stops and the call rejects. */
	onProgress?: (progress: TransferProgress) => void;
}
export interface UploadDirectoryOptions extends DirectoryOptions {
	/** The destination holds the whole old tree or the whole new one, whatever becomes of the call. */
	atomic?: boolean;
	/** Who gets the copy, in place of the sandbox's user: a name, a uid or `uid:gid`. */
	owner?: string | number;
}
export interface DownloadDirectoryOptions extends DirectoryOptions {
	/** Rejects rather than write more than this. Defaults to 4 GiB. */
	maxBytes?: number;
	/** Rejects rather than take more files, links and folders than this. Defaults to 100,000. */
	maxEntries?: number;
	/** `"inside"` leaves out and reports each link that leads out of the folder. Defaults to `"inside"`. */
	links?: "all" | "inside";
	/** Replaces the host's own changes and commits, rather than reject with `code: "conflict"`. */
	overwrite?: boolean;
}
export interface TransferProgress {
	/** Files, links and folders sent so far. */
	entries: number;
	bytes: number;
}
export interface TransferResult extends TransferProgress {
	/** How many entries the destination had already. */
	skipped: number;
	/** How many files, links and folders were removed. */
	deleted: number;
	/** What was left out though it is neither excluded nor ignored, by path from the top folder. */
	omitted: Array<{
		path: string;
		reason: "vanished" | "outside-link" | "unsafe-for-git" | "git-worktree" | "unignored-by-guest";
	}>;
}
export interface BuildRegistryAuth {
	username: string;
	password: string;
	/** The only host that is sent this login. Defaults to the registry of `push`. */
	registry?: string;
}
export interface BuildImageOptions extends AbortOptions {
	/** A folder of this machine. What its `.dockerignore` lists is not read. */
	context: string;
	/** A path from `context`. Defaults to `Dockerfile`. */
	dockerfile?: string;
	/** Values for `ARG`. */
	args?: Record<string, string | undefined>;
	/** The stage to build. Defaults to the last. */
	target?: string;
	/** By id, for `RUN --mount=type=secret,id=…`. */
	buildSecrets?: Record<string, string | undefined>;
	/** `registry/name:tag`. The cloud backend needs it. */
	push?: string;
	/** For base images, for `push` and for `builderImage`. No step of the build can read it. */
	registryAuth?: BuildRegistryAuth | readonly BuildRegistryAuth[];
	/** Asks the registries for newer base images. */
	pull?: boolean;
	/** Runs every step again. */
	noCache?: boolean;
	/** Builds with one key share a cache, and so must trust each other. Defaults to the real path of `context`. */
	cacheKey?: string;
	/** An image with Buildah, `sh`, `mount` and the usual tools. Defaults to Buildah's own, at version 1.43.0. */
	builderImage?: string;
	/** The builder's. Defaults to the runtime's. */
	cpus?: number;
	/** The builder's. Defaults to the runtime's, and to at least 2048. */
	memoryMiB?: number;
	/** The builder's. Defaults to the runtime's, and locally to at least 32 GiB. */
	diskMiB?: number;
	/** What `RUN` and `ADD` can reach. Defaults to the runtime's. */
	network?: MicrosandboxRuntimeOptions["network"];
	/** The most that one base image, or the build's new layers, may take on this machine. Defaults to 32 GiB. */
	maxBytes?: number;
	onOutput?: (text: string) => void;
}
export interface BuiltImage {
	/** For `launch`. It always means this very image. */
	image: string;
	/** Of its OCI manifest. */
	digest: string;
	/** Whether an earlier build had made it, so that nothing was booted. */
	cached: boolean;
}
export interface BuiltImageInfo {
	image: string;
	cacheKey: string;
	createdAt: string;
	/** Compressed, with the layers that it shares. */
	sizeBytes: number;
}
export interface BuildCacheInfo {
	cacheKey: string;
	usedAt: string;
	/** Compressed, with the layers that it shares. */
	sizeBytes: number;
}
export interface FileSystemOptions {
	/** A name, a uid or `uid:gid`, in place of the sandbox's user. */
	user?: string | number;
	/** Where relative paths start, in place of the workdir. */
	cwd?: string;
}
export interface ReadStreamOptions {
	encoding?: BufferEncoding | null;
	flags?: string | number;
	highWaterMark?: number;
	autoClose?: boolean;
	emitClose?: boolean;
	start?: number;
	/** The last byte to read. */
	end?: number;
	signal?: AbortSignal;
}
export interface WriteStreamOptions {
	encoding?: BufferEncoding | null;
	flags?: string | number;
	mode?: Mode;
	/** Syncs the file to the guest's disk before it is closed. */
	flush?: boolean;
	highWaterMark?: number;
	autoClose?: boolean;
	emitClose?: boolean;
	start?: number;
	signal?: AbortSignal;
}
export interface WriteFileOptions extends Omit<WriteStreamOptions, "flags" | "start" | "highWaterMark" | "autoClose" | "emitClose"> {
	flag?: string | number;
	/** The path holds the whole old file or the whole new one, even to a reader meanwhile or after a crash of the guest. */
	atomic?: boolean;
}
/** Those of Node 22's `glob`, which the declarations for Node 20 lack. */
export interface FileGlobOptions<Entry> {
	cwd?: string | URL;
	/** Globs, or a function. A folder is left out with all that is in it. */
	exclude?: readonly string[] | ((entry: Entry) => boolean);
}
interface Closable {
	close(callback?: () => void): void;
}
/** Stands in for `node:fs/promises`, and acts as the sandbox's user. A path is never a file handle. */
export interface SandboxFileSystem extends Pick<typeof NodeFs, "access" | "appendFile" | "chmod" | "copyFile" | "cp" | "lstat" | "mkdir" | "mkdtemp" | "readdir" | "readFile" | "readlink" | "realpath" | "rename" | "rm" | "rmdir" | "stat" | "symlink" | "unlink" | "utimes" | "watch"> {
	glob(pattern: string | readonly string[], options: FileGlobOptions<Dirent> & {
		withFileTypes: true;
	}): AsyncIterableIterator<Dirent>;
	glob(pattern: string | readonly string[], options?: FileGlobOptions<string> & {
		withFileTypes?: false;
	}): AsyncIterableIterator<string>;
	writeFile: typeof NodeFs.writeFile & ((path: PathLike, data: Parameters<typeof NodeFs.writeFile>[1], options: WriteFileOptions) => Promise<void>);
	createReadStream(path: PathLike, options?: ReadStreamOptions | BufferEncoding): Readable & Closable;
	createWriteStream(path: PathLike, options?: WriteStreamOptions | BufferEncoding): Writable & Closable;
}
export interface LeaseOptions extends AbortOptions {
	/** How long the lease lasts, from its grant and from each renewal, on the guest's clock. */
	ttlMs: number;
	/** Renews it after each third of `ttlMs`, until it is released or lost. That does not keep Node alive. */
	autoRenew?: boolean;
}
export interface TieOptions {
	/** How long the lease holds after the run's end. Defaults to the pool's `keepMs`, else 15 minutes. */
	keepMs?: number;
}
/** The sole use of a sandbox, among clients that also take leases. It gives no ownership. */
export interface SandboxLease extends AsyncDisposable {
	/** After a release or a takeover, every call with it rejects with `MicrosandboxLeaseLostError`. */
	readonly handle: RuntimeHandle;
	/** Rises with each holder of this sandbox. */
	readonly token: number;
	/** ISO 8601, on this machine's clock, and never later than the guest's own expiry. `renew` moves it. */
	readonly expiresAt: string;
	/** Aborts shortly before `expiresAt`, and when the lease is found lost or is released. */
	readonly signal: AbortSignal;
	/** Rejects with `MicrosandboxLeaseLostError` if this is no longer the holder. */
	renew(): Promise<void>;
	/** Harmless if this is no longer the holder. */
	release(): Promise<void>;
	/** Renews the lease, which from now on also holds while this durable run lives, and for `keepMs` after. */
	tieToRun(sessionId: string, options?: TieOptions): Promise<void>;
}
export interface LeaseInfo {
	token: number;
	/** ISO 8601, on this machine's clock, unless it is renewed. `null` while the run that it is tied to lives. */
	expiresAt: string | null;
}
export interface PoolOptions {
	/** Put on each sandbox. With `launch`, `reuse` and `version`, they say which pool this is. */
	labels: Record<string, string>;
	/** Change it when `setup` changes, so that no sandbox from the old one is lent. */
	version?: string | number;
	/** How many sandboxes to keep ready. */
	size: number;
	/** The most that there are, over all processes. Defaults to `size`, and is at most 1000. */
	maxSize?: number;
	launch?: Omit<MicrosandboxLaunchOptions, "name" | "signal" | "onProgress">;
	/** Runs once for each sandbox, before it is ready. `signal` aborts if the sandbox is no longer wanted. */
	setup?: (handle: RuntimeHandle, context: {
		signal: AbortSignal;
	}) => unknown;
	/** Keeps a released sandbox and its files, after ending the last holder's processes. */
	reuse?: boolean;
	/** How long a dead holder or maker keeps its sandbox. Defaults to 60,000. */
	ttlMs?: number;
	/** How long a lease that is tied to a run holds after the run's end. Defaults to 15 minutes. */
	keepMs?: number;
}
/** What a sandbox is to the pool that made it. */
export interface PoolMember {
	/** It differs between versions of a pool, and is the value of the label `agent-relay.pool`. */
	pool: string;
	version: string | null;
	/**
	 * `"starting"` covers a boot, a set-up and a cleaning, and `"failed"` is one of those that was cut short.
	 * `"abandoned"` has had a tenant, and waits for a pool to clean or remove it.
	 */
	stage: "starting" | "ready" | "leased" | "failed" | "abandoned" | "retiring" | "stopped";
}
export interface PoolAcquireOptions extends AbortOptions {
	/** Unset, it waits without limit. */
	timeoutMs?: number;
}
/** Over all processes that share the pool. */
export interface PoolStats {
	ready: number;
	leased: number;
	/** Booting, being set up or being cleaned. */
	starting: number;
	/** Present if some did not answer. */
	unreachable?: number;
}
/** It keeps Node alive until it is closed. */
export interface SandboxPool extends AsyncDisposable {
	/** Waits for a sandbox, after earlier calls. The lease renews itself. */
	acquire(options?: PoolAcquireOptions): Promise<SandboxLease>;
	stats(options?: AbortOptions): Promise<PoolStats>;
	/** Ends this process's part. Ready sandboxes stay up, and leases go on until they are released. */
	close(): Promise<void>;
	/** Closes it, and removes the sandboxes that nobody holds. */
	destroy(): Promise<void>;
}
export interface WaitForPortOptions extends AbortOptions {
	/** Defaults to 60,000. 0 is no limit. */
	timeoutMs?: number;
	/** The server's durable run. If that ends first, the wait rejects with `code: "runEnded"` and the end of its log. */
	sessionId?: string;
}
/** `signal` gives up the attempt to connect. It has no effect on an open socket. */
export interface ConnectOptions extends AbortOptions {
	/** Keeps the socket writable after the server has ended its side, as in `node:net`. Defaults to `false`. */
	allowHalfOpen?: boolean;
}
/** `signal` gives up the opening. It has no effect on an open forward. */
export interface ForwardPortOptions extends AbortOptions {
	/** Where to listen on this machine. Defaults to `"127.0.0.1"`. */
	host?: string;
	/** Defaults to a free one. */
	hostPort?: number;
}
/** A listener on this machine for a port of one sandbox. It keeps Node alive until it is closed. */
export interface PortForward extends AsyncDisposable {
	/** Such as `http://127.0.0.1:49152`. */
	readonly url: string;
	/** The port on this machine. */
	readonly port: number;
	/** Stops listening, and resets the connections that are open. */
	close(): Promise<void>;
}
/** `signal` gives up the opening. It has no effect on an open route. */
export interface ExposeHostPortOptions extends AbortOptions {
	/** Defaults to a free one. */
	guestPort?: number;
}
/** A port on one sandbox's loopback that leads to a port of this machine's. It keeps Node alive until it is closed. */
export interface HostPortRoute extends AsyncDisposable {
	/** As the guest uses it, such as `http://127.0.0.1:49152`. */
	readonly url: string;
	/** The port in the guest. */
	readonly port: number;
	/** Closes the guest's port, and resets the connections that are open. */
	close(): Promise<void>;
}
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
	tty?: {
		cols: number;
		rows: number;
	};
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
	readonly stdio: readonly [
		Input,
		Output,
		Output
	];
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
	tty?: {
		cols: number;
		rows: number;
	};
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
	readonly tty: {
		cols: number;
		rows: number;
	} | undefined;
	/** As the run's own `write`, unless the run has been taken over. */
	write(data: string | Uint8Array, options?: AbortOptions & {
		key?: string;
	}): Promise<{
		duplicate: boolean;
	}>;
	/** Keeps an offset in the run's record, for the next client. */
	saveOffset(offset: number): Promise<void>;
	/** Ends the outputs where they are, sends what has been written to `stdin`, and emits `close`. The run goes on. */
	detach(): Promise<void>;
}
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
	kill(options?: {
		graceMs?: number;
	}): Promise<void>;
	/**
	 * Deletes the run's record, which frees its session id. `kill: true` first ends the run and whatever
	 * it left running, as `kill` does. Without that, a live run is refused.
	 */
	remove(options?: {
		kill?: boolean;
		graceMs?: number;
	}): Promise<void>;
	/** What `listRuns` says of it. A lost run is a state here, and only a missing one is an error. */
	status(options?: AbortOptions): Promise<Required<RunInfo>>;
	/** The command as it was submitted. */
	getCommand(options?: AbortOptions): Promise<string>;
	/**
	 * Records up to 16 MiB in the guest, for the stdin of an `interactive` run. What is written under a
	 * `key` reaches it once: the same bytes again are a `duplicate`, and other bytes an error.
	 */
	write(data: string | Uint8Array, options?: AbortOptions & {
		key?: string;
	}): Promise<{
		duplicate: boolean;
	}>;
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
export interface Checkpoint {
	id: string;
	name: string | null;
	/** ISO 8601, on the guest's clock. */
	createdAt: string;
}
/** A checkpoint, its id or its name. */
export type CheckpointReference = string | {
	id: string;
};
export interface ImportCheckpointOptions extends AbortOptions {
	/** It must be free among the folder's checkpoints, or the call rejects with `checkpointExists`. */
	name?: string;
	/** Removes the checkpoint that has the name, once the new one exists. */
	replace?: boolean;
}
export interface CheckpointOptions extends ImportCheckpointOptions {
	/** Lines in the syntax of `.gitignore`. What they match is not recorded, and a restore leaves it alone. */
	exclude?: readonly string[];
}
export interface DiffOptions extends AbortOptions {
	/** Defaults to the folder as it is now. */
	to?: CheckpointReference;
	/** Includes what git would ignore. */
	includeIgnored?: boolean;
	/** Includes `.git`. `git apply` refuses such a patch. */
	includeGit?: boolean;
	/** Leaves `patch` empty, as a diff of very large files needs. */
	changesOnly?: boolean;
}
/** Of a file or a link. Its path leads from the workspace. */
export interface FileChange {
	path: string;
	kind: "added" | "modified" | "deleted";
}
export interface DiffResult {
	/** In the order of their paths. */
	changes: FileChange[];
	/** For `git apply`, with binary files, modes and links. */
	patch: Buffer;
}
export interface CopyToOptions extends AbortOptions {
	/** Defaults to a new checkpoint of the folder as it is now. */
	checkpoint?: CheckpointReference;
}
export interface ApplyOptions extends AbortOptions, Pick<DownloadDirectoryOptions, "links" | "maxBytes" | "maxEntries" | "overwrite"> {
	/** The checkpoint at which the workspace had what the host's folder had. */
	since: CheckpointReference;
	/** Includes what git would ignore. */
	includeIgnored?: boolean;
}
export interface ApplyResult extends Pick<TransferResult, "omitted"> {
	/** What the host's folder now has. */
	changes: FileChange[];
}
export interface WorkspaceOptions extends FileSystemOptions {
	/** Added to the sandbox's, for each command. */
	env?: Record<string, string | undefined>;
}
export interface GrepOptions extends AbortOptions {
	/** A folder or a file. Defaults to the workspace. */
	path?: string;
	/** As ripgrep's `--glob`: one with no slash matches a name at any depth, and a `!` at the start excludes. */
	glob?: string | readonly string[];
	/** Takes the pattern as one of ripgrep's regular expressions, and not as literal text. */
	regex?: boolean;
	ignoreCase?: boolean;
	/** Searches the files and folders whose names start with a dot. */
	includeHidden?: boolean;
	/** Searches what `.gitignore`, `.ignore` and `.rgignore` leave out. */
	includeIgnored?: boolean;
	/** Searches the files that have a NUL byte. */
	includeBinary?: boolean;
	/** Gives each match up to this many lines as `before`, and as `after`. */
	contextLines?: number;
	/** Defaults to 10,000. */
	maxMatches?: number;
	maxMatchesPerFile?: number;
}
export interface GrepMatch {
	path: string;
	/** It counts from 1. */
	line: number;
	/** The whole line, without its end. */
	text: string;
	before?: string[];
	after?: string[];
}
export interface GrepResult {
	/** In the order of their paths. */
	matches: GrepMatch[];
	/** Whether there were more. */
	truncated: boolean;
	/** Up to 20 of the files and folders that could not be searched, if there were any. */
	unreadable?: string[];
}
export interface GlobOptions extends AbortOptions {
	/** The folder in which the pattern starts. Defaults to the workspace. */
	path?: string;
	/** Defaults to 100,000. */
	maxMatches?: number;
}
/** For a link, `kind`, `size` and `mtimeMs` are those of its target. */
export interface GlobMatch {
	path: string;
	kind: "file" | "directory" | "other";
	isSymbolicLink: boolean;
	/** In bytes. */
	size: number;
	mtimeMs: number;
}
export interface GlobResult {
	/** In the order of their paths. */
	matches: GlobMatch[];
	/** Whether there were more. */
	truncated: boolean;
}
export interface EditOptions extends AbortOptions {
	oldText: string | Uint8Array;
	newText: string | Uint8Array;
	/** Replaces every place. Without it, the old text must be there exactly once. */
	all?: boolean;
}
export interface WorkspaceCommandOptions extends AbortOptions {
	/** The run's session id. The same command under the same key runs once, however often it is called. */
	key?: string;
	/** In place of the workspace's folder, from which a relative one starts. */
	cwd?: string;
	/** Added to the workspace's. */
	env?: Record<string, string | undefined>;
	/** The guest kills the command after this long. It defaults to 120,000 for `run`, and `Infinity` lifts it. */
	timeoutMs?: number;
}
export interface WorkspaceRunOptions extends WorkspaceCommandOptions {
	/** Of longer output, half of this is kept from each end. Defaults to 64,000. */
	maxOutputBytes?: number;
}
export interface WorkspaceStartOptions extends WorkspaceCommandOptions {
	/** Keeps stdin open, for the run's `write` and `endInput`. */
	interactive?: boolean;
	/** Keeps stderr in a log of its own. */
	separateStderr?: boolean;
}
export interface WorkspaceRunResult {
	/** Stdout and stderr in their order. A line in square brackets tells of a cut, or of why there is no exit code. */
	output: string;
	/** `null` if the command did not end by itself, as after a timeout. */
	exitCode: number | null;
	truncated: boolean;
	/** A file in the sandbox that has the whole of output that was cut. */
	outputPath?: string;
}
/** An agent's tools, for one user in one folder. A path starts at that folder, or with `~` at `homeDir`. Results have absolute ones. */
export interface Workspace {
	/** `runtime.fs`, for this user and folder. */
	readonly fs: SandboxFileSystem;
	/** The absolute path that this one means. Nothing need be there. */
	resolve(path?: string): Promise<string>;
	/** Makes the workspace's folder, for its user, if it is missing. The user need have no right to. */
	create(): Promise<void>;
	grep(pattern: string, options?: GrepOptions): Promise<GrepResult>;
	/** Unlike in `fs.glob`, wildcards match hidden names too, and a `path` that cannot be listed is an error. */
	glob(pattern: string, options?: GlobOptions): Promise<GlobResult>;
	/** Rejects with the code `textNotFound` or `textNotUnique`, and then leaves the file as it was. */
	edit(path: string, options: EditOptions): Promise<{
		replaced: number;
	}>;
	/** Runs a command in bash, or else in the runtime's shell, until that shell exits. Aborting kills it. */
	run(command: string, options?: WorkspaceRunOptions): Promise<WorkspaceRunResult>;
	/** Starts a command as `run` does, and gives its durable run. The record stays until it is removed. */
	start(command: string, options?: WorkspaceStartOptions): Promise<DurableRun>;
	/** Starts a command in the same shell as a live process, which may have a terminal and ends with its connection. */
	spawn(command: string, options: Omit<SpawnOptionsWithStdio, "shell" | "user">): SandboxProcess<Writable | null, Readable | null>;
	spawn(command: string, options?: Omit<SpawnOptions, "shell" | "user">): SandboxProcess;
	/** Records the whole folder, with ignored files and `.git`, in the sandbox. */
	checkpoint(options?: CheckpointOptions): Promise<Checkpoint>;
	/** Those of this user and folder, oldest first. */
	listCheckpoints(options?: AbortOptions): Promise<Checkpoint[]>;
	/** Frees the space that only it took. It succeeds if there is none. */
	removeCheckpoint(checkpoint: CheckpointReference, options?: AbortOptions): Promise<void>;
	/** Makes the folder equal to the checkpoint, and touches only what differs. It gives a new checkpoint of how things were. */
	restore(checkpoint: CheckpointReference, options?: AbortOptions): Promise<Checkpoint>;
	/** What has changed since the checkpoint, without `.git` and what git would ignore. */
	diff(checkpoint: CheckpointReference, options?: DiffOptions): Promise<DiffResult>;
	/** Makes another workspace equal to a checkpoint of this one. It gives that checkpoint, which both then have. */
	copyTo(other: Workspace, options?: CopyToOptions): Promise<Checkpoint>;
	/** Makes the changes of `diff` in a folder of this machine. If the host has changed one of those files too, it rejects with `conflict` and changes nothing. */
	applyTo(hostDir: string, options: ApplyOptions): Promise<ApplyResult>;
	/** A tar archive of the checkpoint's files. */
	exportCheckpoint(checkpoint: CheckpointReference, options?: AbortOptions): Readable;
	/** Adds an exported checkpoint, or any tar archive, to this folder's checkpoints. The folder stays as it is until a `restore`. */
	importCheckpoint(archive: Uint8Array | AsyncIterable<Uint8Array>, options?: ImportCheckpointOptions): Promise<Checkpoint>;
}
/**
 * Runs commands in microsandbox microVMs, local or cloud.
 *
 * A runtime owns the sandboxes that it launched, and those that it looked up with `owned: true`.
 * `start`, `stop` and `destroy` leave every other sandbox alone.
 */
export declare class MicrosandboxRuntime implements SandboxRuntime, WorkflowRuntime, AsyncDisposable {
	readonly id = "microsandbox";
	/** Snapshots and `"strong"` isolation are claimed for the local backend only. */
	readonly capabilities: RuntimeCapabilities;
	readonly declaredCapabilities: {
		readonly warmLease: true;
		readonly lifecycle: true;
	};
	/** Takes the npm SDK's module as `sdk`, which has more statuses than `MicrosandboxSdk` lists. */
	constructor(options: Omit<MicrosandboxRuntimeOptions, "sdk"> & {
		sdk: SdkModule<string>;
	});
	/** Loads no native code and does no I/O. */
	constructor(options: MicrosandboxRuntimeOptions);
	/** Boots a sandbox. A local one lives until it is stopped or destroyed, or this process ends. */
	launch(options?: MicrosandboxLaunchOptions): Promise<RuntimeHandle>;
	/** Boots a sandbox that outlives this process. */
	launchDetached(options?: MicrosandboxLaunchOptions): Promise<RuntimeHandle>;
	/** Gives the sandbox of this name, running. It is launched detached if it is absent, and started if it is stopped. */
	getOrLaunch(options: GetOrLaunchOptions): Promise<{
		handle: RuntimeHandle;
		created: boolean;
	}>;
	/** Keeps sandboxes ready, together with every other process that has the same pool. */
	createPool(options: PoolOptions): SandboxPool;
	/** The first sandbox that has all of these labels. */
	findByLabels(labels: Record<string, string>, options?: SandboxLookupOptions & AbortOptions): Promise<RuntimeHandle | null>;
	/** Every sandbox that has all of these labels, or an error: never a part of the list. */
	findAllByLabels(labels: Record<string, string>, options?: SandboxLookupOptions & AbortOptions): Promise<RuntimeHandle[]>;
	countByLabels(labels: Record<string, string>, options?: SandboxCountOptions & AbortOptions): Promise<number>;
	getById(id: string, options?: GetByIdOptions & AbortOptions): Promise<RuntimeHandle | null>;
	/** Leases a started sandbox that has these labels and no other holder. `null` if there is none. */
	acquireLease(labels: Record<string, string>, options: LeaseOptions): Promise<SandboxLease | null>;
	/** Leases the sandbox of this name. `null` if it is leased, stopped or absent. */
	acquireLeaseById(id: string, options: LeaseOptions): Promise<SandboxLease | null>;
	/** Renews and takes up a lease that any process acquired. Rejects with `MicrosandboxLeaseLostError` if it has passed on. */
	resumeLease(handle: RuntimeHandle, token: number, options: LeaseOptions): Promise<SandboxLease>;
	/** The lease that a running sandbox is under, whoever holds it. `null` if it is free. */
	getLease(handle: RuntimeHandle, options?: AbortOptions): Promise<LeaseInfo | null>;
	/** What a sandbox is to the pool that made it, of any version. `null` if none did. */
	getPoolMember(handle: RuntimeHandle, options?: AbortOptions): Promise<PoolMember | null>;
	/** Runs a shell command, and gives its streams byte for byte. */
	exec(handle: RuntimeHandle, command: string, options: CommandOptions & {
		encoding: "buffer";
	}): Promise<ExecBytesResult>;
	/** Runs a shell command. A non-zero exit is a result, not an error. */
	exec(handle: RuntimeHandle, command: string, options?: CommandOptions & {
		encoding?: "utf8";
	}): Promise<ExecResult>;
	/** Starts a program, as `child_process.spawn` does. Every failure is an `error` event. */
	spawn(handle: RuntimeHandle, command: string, options: SpawnOptionsWithStdio): SandboxProcess<Writable | null, Readable | null>;
	spawn(handle: RuntimeHandle, command: string, args: readonly string[] | undefined, options: SpawnOptionsWithStdio): SandboxProcess<Writable | null, Readable | null>;
	spawn(handle: RuntimeHandle, command: string, options?: SpawnOptions): SandboxProcess;
	spawn(handle: RuntimeHandle, command: string, args?: readonly string[], options?: SpawnOptions): SandboxProcess;
	/** Like `exec`, with stdout and stderr apart as well. `sessionId` has no effect. */
	runScript(handle: RuntimeHandle, options: CommandOptions & {
		command: string;
		sessionId?: string;
	}): Promise<RunScriptResult>;
	/** Submits a durable run, whose command runs at most once for its session id. `suppressInputEcho` has no effect. */
	startScript(handle: RuntimeHandle, options: DurableRunOptions & {
		command: string;
		suppressInputEcho?: boolean;
	}): Promise<AsyncRunStartResult>;
	/** `startScript`, with the command as an argument. */
	startExec(handle: RuntimeHandle, command: string, options?: DurableRunOptions): Promise<AsyncExecStartResult>;
	getScriptStatus(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncRunStatus>;
	getExecStatus(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncExecStatus>;
	/** The last 200,000 bytes of a run's output so far. `exitCode` is always `null`. */
	getScriptLogs(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<RunScriptResult>;
	/** The exit code and the last 200,000 bytes of a run that has ended. */
	getExecLogs(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<ExecResult>;
	/** A durable run, to await, follow, write to, kill or remove. This does no I/O. */
	getRun(handle: RuntimeHandle, sessionId: string): DurableRun;
	listRuns(handle: RuntimeHandle, options?: AbortOptions): Promise<RunInfo[]>;
	/** Resolves once a server on the sandbox's loopback accepts a connection. */
	waitForPort(handle: RuntimeHandle, port: number, options?: WaitForPortOptions): Promise<void>;
	/** Opens a TCP connection to a server on the sandbox's loopback. */
	connect(handle: RuntimeHandle, port: number, options?: ConnectOptions): Promise<Duplex>;
	/** Listens on this machine, and passes each connection on to this sandbox's port. */
	forwardPort(handle: RuntimeHandle, port: number, options?: ForwardPortOptions): Promise<PortForward>;
	/** Opens a port on the sandbox's loopback that leads to this port of this machine's loopback, and to no other. */
	exposeHostPort(handle: RuntimeHandle, port: number, options?: ExposeHostPortOptions): Promise<HostPortRoute>;
	/** The sandbox's files, through the calls of `node:fs/promises`, as the user who runs its commands. This does no I/O. */
	fs(handle: RuntimeHandle, options?: FileSystemOptions): SandboxFileSystem;
	/** An agent's tools for one user in one folder: searching, editing and a shell. This does no I/O. */
	workspace(handle: RuntimeHandle, options?: WorkspaceOptions): Workspace;
	/** A string `source` is a path on the host, and a Buffer is the content. Missing folders are made. */
	uploadFile(handle: RuntimeHandle, source: string | Buffer, destination: string, options?: UploadFileOptions): Promise<void>;
	/** Has the effect of `uploadFile` on each file in turn, up to the first that fails. */
	uploadBundle(handle: RuntimeHandle, options: UploadBundleOptions): Promise<void>;
	/** Gives the file as a Buffer, or writes it to `destination` on the host. */
	downloadFile(handle: RuntimeHandle, source: string, destination?: undefined, options?: DownloadFileOptions): Promise<Buffer>;
	downloadFile(handle: RuntimeHandle, source: string, destination?: string, options?: DownloadFileOptions): Promise<Buffer | void>;
	/** Copies a folder's contents into `guestDir`, keeping modes, links and empty folders. */
	uploadDirectory(handle: RuntimeHandle, hostDir: string, guestDir: string, options?: UploadDirectoryOptions): Promise<TransferResult>;
	/** Copies a folder's contents into `hostDir`. Whatever the guest sends, nothing is written outside it. */
	downloadDirectory(handle: RuntimeHandle, guestDir: string, hostDir: string, options?: DownloadDirectoryOptions): Promise<TransferResult>;
	/** The handle's `homeDir`, else the runtime's. */
	getHomeDir(handle: RuntimeHandle): Promise<string>;
	getLabels(handle: RuntimeHandle): Promise<Record<string, string>>;
	/** Local only. */
	getMetrics(handle: RuntimeHandle): Promise<SandboxMetrics>;
	/** Has the guest stop itself this long from now. `Infinity` lifts the limit. Root in the guest can defeat it. */
	setLifetime(handle: RuntimeHandle, lifetimeMs: number, options?: AbortOptions): Promise<SandboxLifetime>;
	getLifetime(handle: RuntimeHandle, options?: AbortOptions): Promise<SandboxLifetime>;
	/** Gives a local sandbox's secrets these values and hosts. One that is left out is removed, and none can be added. */
	updateSecrets(handle: RuntimeHandle, secrets: readonly SandboxSecret[]): Promise<void>;
	/** Boots an owned sandbox again. */
	start(handle: RuntimeHandle): Promise<RuntimeHandle>;
	/** Shuts an owned sandbox down, and keeps its disk. */
	stop(handle: RuntimeHandle): Promise<void>;
	/** Stops and removes an owned sandbox. If this fails the sandbox stays owned, so call it again. */
	destroy(handle: RuntimeHandle): Promise<void>;
	/** Destroys an owned sandbox, and gives `true`. If it is running under a lease, it is left, and the result is `false`. */
	destroyUnlessLeased(handle: RuntimeHandle): Promise<boolean>;
	/** Saves the disk of an owned, stopped, local sandbox. */
	createSnapshot(handle: RuntimeHandle, name: string): Promise<SnapshotInfo>;
	listSnapshots(): Promise<SnapshotInfo[]>;
	removeSnapshot(name: string): Promise<void>;
	listVolumes(): Promise<VolumeInfo[]>;
	/** Deletes a volume and all that it holds. One that a running sandbox mounts is refused. */
	removeVolume(name: string): Promise<void>;
	/** Builds a Dockerfile in a sandbox of its own. If nothing has changed, it gives the earlier image at once. */
	buildImage(options: BuildImageOptions): Promise<BuiltImage>;
	/** Those that this user has built on this machine, newest first. */
	listBuiltImages(): Promise<BuiltImageInfo[]>;
	/** One that a local sandbox uses is refused. A registry keeps its copy. */
	removeBuiltImage(image: string): Promise<void>;
	listBuildCaches(): Promise<BuildCacheInfo[]>;
	removeBuildCache(cacheKey: string): Promise<void>;
	/** Checks what the backend needs, and changes nothing. */
	diagnose(options?: AbortOptions): Promise<Diagnosis[]>;
	/** Waits for pending reclamations, and drops connections. It stops no sandbox. Later calls reject. */
	close(): Promise<void>;
	[Symbol.asyncDispose](): Promise<void>;
}

export {};
