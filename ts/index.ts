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
} from "./errors";
export { MicrosandboxRuntime } from "./runtime";
export type * from "./types/options";
export type * from "./types/ports";
export type * from "./types/results";
export type { MicrosandboxBackend, MicrosandboxSdk, MicrosandboxStatus } from "./types/sdk";
