import type { MicrosandboxRuntime, RuntimeHandle, Workspace } from "@agent-relay/microsandbox";

/** What the sandbox and the file system share. */
export interface Site {
  runtime: MicrosandboxRuntime;
  handle: RuntimeHandle;
  workspace: Workspace;
  /** As the model is told it, if it is known without asking the guest. */
  folder: string | undefined;
}
