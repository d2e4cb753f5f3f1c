import type { Buffer } from "node:buffer";
import type { BundleFile, ExecOptions, LaunchOptions } from "./original";
import type { MicrosandboxBackend, MicrosandboxSdk } from "./sdk";

export interface AbortOptions {
  /** Aborting rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

/** `"none"` gives no network interface. `allow` lists domains, `*.` suffixes and CIDRs, and denies the rest. */
export type NetworkPolicy = "none" | { allow: readonly string[] };

/** The guest sees a placeholder in `env`. The value replaces it only in requests to `hosts`. */
export interface SandboxSecret {
  env: string;
  value: string;
  /** Domains and `*.` suffixes. */
  hosts: readonly string[];
}

/** A folder of this machine, read-only by default, or a named volume, which is writable by default and made if it is missing. */
export type SandboxMount = { guestPath: string; readOnly?: boolean } & ({ hostPath: string; volume?: undefined } | { volume: string; hostPath?: undefined });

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
  registryAuth?: { username: string; password: string };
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
  tty?: { cols: number; rows: number };
  /** The guest kills the run and removes its record once no client has been attached for this long. */
  abandonAfterMs?: number;
}

export interface FileAccess {
  /** Permission bits, such as `0o755` or `"755"`. Unset, a file that exists keeps its own. */
  mode?: number | string;
  /** A name, a uid or `uid:gid`. It gets the file, and the folders that are made for it. */
  owner?: string | number;
}

export interface UploadFileOptions extends FileAccess, AbortOptions {}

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
  omitted: Array<{ path: string; reason: "vanished" | "outside-link" | "unsafe-for-git" | "git-worktree" | "unignored-by-guest" }>;
}
