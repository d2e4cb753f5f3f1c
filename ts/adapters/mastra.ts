// A sandbox as the sandbox and the file system of a Mastra workspace.

import type { MicrosandboxRuntime, RuntimeHandle, WorkspaceOptions } from "@agent-relay/microsandbox";
import type { MastraFilesystem, MastraSandbox, WorkspaceFilesystem } from "@mastra/core/workspace";
import { GuestFilesystem } from "./mastra/filesystem";
import { GuestSandbox } from "./mastra/sandbox";

export interface MastraAdapterOptions extends WorkspaceOptions {
  /** For a command in the foreground whose call gives none. Defaults to 120,000. */
  timeoutMs?: number;
  /** The checkpoint that the sandbox's `snapshot()` writes. It fills the folder at a start, if that is empty. */
  checkpointName?: string;
  /** Fills an empty folder while `checkpointName` does not exist. */
  seedCheckpointName?: string;
}

export interface MastraProviders {
  sandbox: MastraSandbox & Required<Pick<MastraSandbox, "executeCommand" | "processes">>;
  filesystem: MastraFilesystem & Required<Pick<WorkspaceFilesystem, "grep">>;
}

/** Gives the options of Mastra's `Workspace`. Files and commands are those of one user. It neither launches nor destroys the sandbox. */
export function createMastraProviders(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: MastraAdapterOptions = {}): MastraProviders {
  const { timeoutMs = 120_000, checkpointName, seedCheckpointName, ...place } = options;
  const site = { runtime, handle, workspace: runtime.workspace(handle, place), folder: place.cwd ?? handle.workdir };
  return { sandbox: new GuestSandbox(site, timeoutMs, { checkpointName, seedCheckpointName }), filesystem: new GuestFilesystem(site) };
}
