// Whatever compiled against a0543bb's declarations still compiles. check.mjs says where "released/*" is.
import * as Ours from "@agent-relay/microsandbox";
import type * as Internal from "@agent-relay/microsandbox/internal";
import type * as Released from "released/a0543bb/index";
import type * as ReleasedInternal from "released/a0543bb/internal";
import type { Accepts, None, Strictly } from "./assertions.js";

type OurRuntime = Strictly<Ours.MicrosandboxRuntime>;
type ReleasedRuntime = Strictly<Released.MicrosandboxRuntime>;
type ErrorName = Extract<keyof typeof Released, `${string}Error`>;
/** A run can now also end with `"log-limit"`, though only if the program asks for `maxLogBytes`. */
type WithReasons = "getRun" | "listRuns";
type Reasons<Result> = { [Key in keyof Result]: Exclude<Result[Key], "log-limit"> };

export type Callers = [
  None<Exclude<keyof typeof Released, keyof typeof Ours | "default">>,
  Accepts<Omit<typeof ReleasedInternal, "default">, typeof Internal>,
  Accepts<Pick<typeof Released, ErrorName>, typeof Ours>,
  Accepts<Omit<ReleasedRuntime, WithReasons>, OurRuntime>,
  Accepts<Parameters<OurRuntime[WithReasons]>, Parameters<ReleasedRuntime[WithReasons]>>,
  Accepts<Omit<Strictly<Released.Run>, "wait">, Strictly<Ours.Run>>,
  Accepts<Released.RunOutcome, Reasons<Ours.RunOutcome>>,
  Accepts<Released.RunInfo, Reasons<Ours.RunInfo>>,
];

/** Compiles if the type is still exported and takes every released value. It gives the released fields that are gone. */
type Kept<Now, Then extends Now> = Exclude<keyof Then, keyof Now>;
export type Values = None<
  | Kept<Ours.AbortOptions, Released.AbortOptions>
  | Kept<Ours.AsyncExecStartResult, Released.AsyncExecStartResult>
  | Kept<Ours.AsyncExecStatus, Released.AsyncExecStatus>
  | Kept<Ours.AsyncRunStartResult, Released.AsyncRunStartResult>
  | Kept<Ours.AsyncRunStatus, Released.AsyncRunStatus>
  | Kept<Ours.BundleFile, Released.BundleFile>
  | Kept<Ours.CommandOptions, Released.CommandOptions>
  | Kept<Ours.DirectoryOptions, Released.DirectoryOptions>
  | Kept<Ours.DownloadDirectoryOptions, Released.DownloadDirectoryOptions>
  | Kept<Ours.DurableRunOptions, Released.DurableRunOptions>
  | Kept<Ours.ExecOptions, Released.ExecOptions>
  | Kept<Ours.ExecResult, Released.ExecResult>
  | Kept<Ours.GetByIdOptions, Released.GetByIdOptions>
  | Kept<Ours.IsolationLevel, Released.IsolationLevel>
  | Kept<Ours.LaunchOptions, Released.LaunchOptions>
  | Kept<Ours.LaunchProgress, Released.LaunchProgress>
  | Kept<Ours.LeaseOptions, Released.LeaseOptions>
  | Kept<Ours.LogRecord, Released.LogRecord>
  | Kept<Ours.MicrosandboxBackend, Released.MicrosandboxBackend>
  | Kept<Ours.MicrosandboxLaunchOptions, Released.MicrosandboxLaunchOptions>
  | Kept<Ours.MicrosandboxRuntimeOptions, Released.MicrosandboxRuntimeOptions>
  | Kept<Ours.MicrosandboxSdk, Released.MicrosandboxSdk>
  | Kept<Ours.MicrosandboxStatus, Released.MicrosandboxStatus>
  | Kept<Ours.NetworkPolicy, Released.NetworkPolicy>
  | Kept<Ours.RunChunk<string>, Released.RunChunk<string>>
  | Kept<Ours.RunInfo, Released.RunInfo>
  | Kept<Ours.RunOutcome, Released.RunOutcome>
  | Kept<Ours.RunOutputOptions, Released.RunOutputOptions>
  | Kept<Ours.RunScriptResult, Released.RunScriptResult>
  | Kept<Ours.RuntimeCapabilities, Released.RuntimeCapabilities>
  | Kept<Ours.RuntimeHandle, Released.RuntimeHandle>
  | Kept<Ours.SandboxCountOptions, Released.SandboxCountOptions>
  | Kept<Ours.SandboxLookupOptions, Released.SandboxLookupOptions>
  | Kept<Ours.SandboxMetrics, Released.SandboxMetrics>
  | Kept<Ours.SandboxSecret, Released.SandboxSecret>
  | Kept<Ours.SandboxSettings, Released.SandboxSettings>
  | Kept<Ours.SnapshotInfo, Released.SnapshotInfo>
  | Kept<Ours.TransferProgress, Released.TransferProgress>
  // A hand-written double has the released members and no more, so none that is added may be required.
  | Kept<Ours.Lease, Released.Lease>
  | Kept<Ours.Run, Released.Run>
  | Kept<Ours.SandboxRuntime, Released.SandboxRuntime>
  | Kept<Ours.WorkflowRuntime, Released.WorkflowRuntime>
>;

/** A subclass may override any method with its released signature. */
export type Overrides = Accepts<Pick<Ours.MicrosandboxRuntime, keyof ReleasedRuntime>, Released.MicrosandboxRuntime>;

export class Subclass extends Ours.MicrosandboxRuntime {
  core = "a field of its own";

  override async uploadDirectory(handle: Released.RuntimeHandle, from: string, to: string, options?: Released.DirectoryOptions): Promise<Released.TransferProgress> {
    return super.uploadDirectory(handle, from, to, options);
  }
}

export class CodedError extends Ours.MicrosandboxSessionConflictError {
  readonly code = "a code of its own";
}

// The comparisons above can fail.
export type Controls = [
  // @ts-expect-error a double would lack a new member
  Kept<Ours.Run & { write(): void }, Released.Run>,
  // @ts-expect-error an option is gone
  None<Kept<Omit<Ours.CommandOptions, "stdin">, Released.CommandOptions>>,
];

export class Fake extends Ours.MicrosandboxRuntime {
  override getRun(handle: Released.RuntimeHandle, sessionId: string): Released.Run {
    return { ...super.getRun(handle, sessionId), wait: async () => ({ exitCode: 0, reason: "exited" }) };
  }

  override async exec(handle: Released.RuntimeHandle, command: string, options?: Released.CommandOptions): Promise<Released.ExecResult> {
    return super.exec(handle, command, options);
  }
}
