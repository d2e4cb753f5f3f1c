export {
  MicrosandboxBackendBusyError,
  MicrosandboxBackendPoisonedError,
  MicrosandboxCreateTimeoutError,
  MicrosandboxLeaseLostError,
  MicrosandboxLogReadError,
  MicrosandboxLookupTimeoutError,
  MicrosandboxNameTooLongError,
  MicrosandboxPaginationError,
  MicrosandboxRunLostError,
  MicrosandboxRunNotFinishedError,
  MicrosandboxRunTimeoutUnsupportedError,
  MicrosandboxSessionConflictError,
  MicrosandboxStatusProbeError,
  MicrosandboxUnknownOutcomeError,
  MicrosandboxUnsupportedError,
} from "./api/errors";
export { MicrosandboxRuntime } from "./api/runtime";
export type * from "./api/types/attach";
export type * from "./api/types/checkpoints";
export type * from "./api/types/fs";
export type * from "./api/types/images";
export type * from "./api/types/leases";
export type * from "./api/types/options";
export type * from "./api/types/original";
export type * from "./api/types/pools";
export type * from "./api/types/ports";
export type * from "./api/types/process";
export type * from "./api/types/results";
export type * from "./api/types/workspace";
export type { MicrosandboxBackend, MicrosandboxSdk, MicrosandboxStatus } from "./api/types/sdk";
