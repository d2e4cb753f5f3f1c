// As a CommonJS consumer sees the package.
import { MicrosandboxRuntime, type SandboxRuntime, type WorkflowRuntime } from "@agent-relay/microsandbox";
import type { MicrosandboxRuntime as Imported } from "@agent-relay/microsandbox" with { "resolution-mode": "import" };
import * as internal from "@agent-relay/microsandbox/internal";
import type { Accepts, Strictly } from "./assertions";

const runtime = new MicrosandboxRuntime({ backend: "local", image: "alpine", homeDir: "/root" });

export const interfaces: [SandboxRuntime, WorkflowRuntime] = [runtime, runtime];
export const sameClassWhenImported: Imported = runtime;

export type WithEveryOptionalMethod = [
  Accepts<Strictly<Required<Omit<SandboxRuntime, "declaredCapabilityModes">>>, Strictly<MicrosandboxRuntime>>,
  Accepts<Strictly<Required<WorkflowRuntime>>, Strictly<MicrosandboxRuntime>>,
];

export const scripts: string[] = [
  internal.MICROSANDBOX_RUN_ADMIT_SCRIPT,
  internal.MICROSANDBOX_RUN_STATUS_SCRIPT,
  internal.MICROSANDBOX_RUN_LOG_SCRIPT,
];
export const hooks: [() => void, () => number] = [internal.__resetBackendGateForTests, internal.__backendGateWaiterCountForTests];

// @ts-expect-error an interface needs its methods
export type WithoutRunScript = Accepts<SandboxRuntime, Omit<MicrosandboxRuntime, "runScript">>;
// @ts-expect-error an interface needs its methods
export type WithoutExec = Accepts<WorkflowRuntime, Omit<MicrosandboxRuntime, "exec">>;
