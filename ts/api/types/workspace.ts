import type { Readable, Writable } from "node:stream";
import type { ApplyOptions, ApplyResult, Checkpoint, CheckpointOptions, CheckpointReference, CopyToOptions, DiffOptions, DiffResult, ImportCheckpointOptions } from "./checkpoints";
import type { FileSystemOptions, SandboxFileSystem } from "./fs";
import type { AbortOptions } from "./options";
import type { SandboxProcess, SpawnOptions, SpawnOptionsWithStdio } from "./process";
import type { DurableRun } from "./results";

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
  edit(path: string, options: EditOptions): Promise<{ replaced: number }>;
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
