// A caller that compiled against 02268d0's declarations still compiles, unless it names `Run` or `Lease`.
// check.mjs says where "released/*" is.
import type * as Ours from "@agent-relay/microsandbox";
import type * as Internal from "@agent-relay/microsandbox/internal";
import type * as Released from "released/02268d0/index";
import type * as ReleasedInternal from "released/02268d0/internal";
import type { Accepts, None, Strictly } from "./assertions.js";

type OurRuntime = Strictly<Ours.MicrosandboxRuntime>;
type ReleasedRuntime = Strictly<Released.MicrosandboxRuntime>;
type ErrorName = Extract<keyof typeof Released, `${string}Error`>;

/** A transfer may come to leave entries out for more reasons, so its result is compared with any reason allowed. */
type Transfer = "uploadDirectory" | "downloadDirectory";
type Omission = NonNullable<Released.TransferResult["omitted"]>[number];
type OpenTransferResult = Omit<Released.TransferResult, "omitted"> & { omitted?: Array<Omit<Omission, "reason"> & { reason: string }> };
type OpenTransfers = { [Name in Transfer]: (...args: Parameters<ReleasedRuntime[Name]>) => Promise<OpenTransferResult> };

export type Exports = [
  None<Exclude<keyof typeof Released, keyof typeof Ours | "default">>,
  Accepts<Omit<typeof ReleasedInternal, "default">, typeof Internal>,
  Accepts<Pick<typeof Released, ErrorName>, typeof Ours>,
  Accepts<Omit<ReleasedRuntime, Transfer>, OurRuntime>,
  Accepts<OpenTransfers, OurRuntime>,
  Accepts<ConstructorParameters<typeof Ours.MicrosandboxRuntime>, ConstructorParameters<typeof Released.MicrosandboxRuntime>>,
  Accepts<NonNullable<Ours.TransferResult["omitted"]>[number]["reason"], Omission["reason"]>,
];

/** `Strictly` sees only the last signature of a method. These are the ones before it, as a caller met them. */
interface EarlierOverloads {
  acquireLease: (labels: Record<string, string>, options: Released.LeaseOptions) => Promise<Released.SandboxLease | null>;
  downloadFile: (handle: Released.RuntimeHandle, source: string, destination?: undefined, options?: Released.DownloadFileOptions) => Promise<Buffer>;
  exec: (handle: Released.RuntimeHandle, command: string, options: Released.CommandOptions & { encoding: "buffer" }) => Promise<Released.ExecBytesResult>;
  getRun: (handle: Released.RuntimeHandle, sessionId: string) => Released.DurableRun;
  spawn: (handle: Released.RuntimeHandle, command: string, options?: Released.SpawnOptions) => Released.SandboxProcess;
}
export type Overloads = Accepts<EarlierOverloads, Ours.MicrosandboxRuntime>;

/** Compiles if the type is still exported and takes every released value. It gives the released fields that are gone. */
type Takes<Now, Then extends Now> = Exclude<keyof Then, keyof Now>;
export type Arguments = None<
  | Takes<Ours.AbortOptions, Released.AbortOptions>
  | Takes<Ours.BundleFile, Released.BundleFile>
  | Takes<Ours.CommandOptions, Released.CommandOptions>
  | Takes<Ours.ConnectOptions, Released.ConnectOptions>
  | Takes<Ours.DirectoryOptions, Released.DirectoryOptions>
  | Takes<Ours.DownloadDirectoryOptions, Released.DownloadDirectoryOptions>
  | Takes<Ours.DownloadFileOptions, Released.DownloadFileOptions>
  | Takes<Ours.DurableRunOptions, Released.DurableRunOptions>
  | Takes<Ours.ExecOptions, Released.ExecOptions>
  | Takes<Ours.FileAccess, Released.FileAccess>
  | Takes<Ours.FileSystemOptions, Released.FileSystemOptions>
  | Takes<Ours.ForwardPortOptions, Released.ForwardPortOptions>
  | Takes<Ours.GetByIdOptions, Released.GetByIdOptions>
  | Takes<Ours.GetOrLaunchOptions, Released.GetOrLaunchOptions>
  | Takes<Ours.IsolationLevel, Released.IsolationLevel>
  | Takes<Ours.LaunchOptions, Released.LaunchOptions>
  | Takes<Ours.LeaseOptions, Released.LeaseOptions>
  | Takes<Ours.MicrosandboxBackend, Released.MicrosandboxBackend>
  | Takes<Ours.MicrosandboxLaunchOptions, Released.MicrosandboxLaunchOptions>
  | Takes<Ours.MicrosandboxRuntimeOptions, Released.MicrosandboxRuntimeOptions>
  | Takes<Ours.MicrosandboxSdk, Released.MicrosandboxSdk>
  | Takes<Ours.MicrosandboxStatus, Released.MicrosandboxStatus>
  | Takes<Ours.NetworkPolicy, Released.NetworkPolicy>
  | Takes<Ours.PoolAcquireOptions, Released.PoolAcquireOptions>
  | Takes<Ours.PoolOptions, Released.PoolOptions>
  | Takes<Ours.ReadStreamOptions, Released.ReadStreamOptions>
  | Takes<Ours.RunOutputOptions, Released.RunOutputOptions>
  | Takes<Ours.RuntimeHandle, Released.RuntimeHandle>
  | Takes<Ours.SandboxCountOptions, Released.SandboxCountOptions>
  | Takes<Ours.SandboxLookupOptions, Released.SandboxLookupOptions>
  | Takes<Ours.SandboxMount, Released.SandboxMount>
  | Takes<Ours.SandboxRuntime, Released.SandboxRuntime>
  | Takes<Ours.SandboxSecret, Released.SandboxSecret>
  | Takes<Ours.SandboxSettings, Released.SandboxSettings>
  | Takes<Ours.SpawnOptions, Released.SpawnOptions>
  | Takes<Ours.UploadBundleOptions, Released.UploadBundleOptions>
  | Takes<Ours.UploadDirectoryOptions, Released.UploadDirectoryOptions>
  | Takes<Ours.UploadFileOptions, Released.UploadFileOptions>
  | Takes<Ours.WaitForPortOptions, Released.WaitForPortOptions>
  | Takes<Ours.WorkflowRuntime, Released.WorkflowRuntime>
  | Takes<Ours.WriteFileOptions, Released.WriteFileOptions>
  | Takes<Ours.WriteStreamOptions, Released.WriteStreamOptions>
>;

/** The same for what a caller receives, which may gain fields and must still pass for the released type. */
type Gives<Now extends Then, Then> = Exclude<keyof Then, keyof Now>;
export type Results = None<
  | Gives<Ours.AsyncExecStartResult, Released.AsyncExecStartResult>
  | Gives<Ours.AsyncExecStatus, Released.AsyncExecStatus>
  | Gives<Ours.AsyncRunStartResult, Released.AsyncRunStartResult>
  | Gives<Ours.AsyncRunStatus, Released.AsyncRunStatus>
  | Gives<Ours.Diagnosis, Released.Diagnosis>
  | Gives<Strictly<Ours.DurableRun>, Strictly<Released.DurableRun>>
  | Gives<Ours.ExecBytesResult, Released.ExecBytesResult>
  | Gives<Ours.ExecResult, Released.ExecResult>
  | Gives<Ours.IsolationLevel, Released.IsolationLevel>
  | Gives<Ours.LaunchProgress, Released.LaunchProgress>
  | Gives<Ours.LeaseInfo, Released.LeaseInfo>
  | Gives<Ours.LogRecord, Released.LogRecord>
  | Gives<Ours.MicrosandboxStatus, Released.MicrosandboxStatus>
  | Gives<Ours.PoolStats, Released.PoolStats>
  | Gives<Strictly<Ours.PortForward>, Strictly<Released.PortForward>>
  | Gives<Ours.ProcessExit, Released.ProcessExit>
  | Gives<Ours.RunChunk<string>, Released.RunChunk<string>>
  | Gives<Ours.RunInfo, Released.RunInfo>
  | Gives<Ours.RunOutcome, Released.RunOutcome>
  | Gives<Ours.RunScriptResult, Released.RunScriptResult>
  | Gives<Ours.RuntimeCapabilities, Released.RuntimeCapabilities>
  | Gives<Ours.RuntimeHandle, Released.RuntimeHandle>
  | Gives<Ours.SandboxFileSystem, Released.SandboxFileSystem>
  | Gives<Strictly<Ours.SandboxLease>, Strictly<Released.SandboxLease>>
  | Gives<Ours.SandboxMetrics, Released.SandboxMetrics>
  | Gives<Strictly<Ours.SandboxPool>, Strictly<Released.SandboxPool>>
  | Gives<Ours.SandboxProcess, Released.SandboxProcess>
  | Gives<Ours.SandboxRuntime, Released.SandboxRuntime>
  | Gives<Ours.SnapshotInfo, Released.SnapshotInfo>
  | Gives<Ours.TransferProgress, Released.TransferProgress>
  | Gives<Ours.VolumeInfo, Released.VolumeInfo>
  | Gives<Ours.WorkflowRuntime, Released.WorkflowRuntime>
  | Gives<Ours.TransferResult, OpenTransferResult>
>;

// The comparisons above can fail.
export type Controls = [
  // @ts-expect-error an option is gone
  None<Takes<Omit<Ours.CommandOptions, "stdin">, Released.CommandOptions>>,
  // @ts-expect-error an option has become required
  Takes<Required<Ours.LeaseOptions>, Released.LeaseOptions>,
  // @ts-expect-error a method of a result is gone
  Gives<Omit<Ours.DurableRun, "write">, Released.DurableRun>,
  // @ts-expect-error an optional field of a result is gone
  None<Gives<Omit<Ours.TransferResult, "omitted">, OpenTransferResult>>,
  // @ts-expect-error an overload is gone
  Accepts<Pick<EarlierOverloads, "exec">, OurRuntime>,
];
