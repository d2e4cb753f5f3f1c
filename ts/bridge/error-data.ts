// Gives each of the core's errors its JavaScript class, and hands it what JavaScript threw.

import * as errors from "../api/errors";
import type { ErrorData, ThrownValue } from "./generated";
import { keep, keptValue, SHARED_KEEPER } from "./kept";

/** Holds the stack of the call, since the error is built long after its caller's frame has gone. */
export type CallSite = { stack?: string };

export function errorFrom(data: ErrorData, site: CallSite): unknown {
  if (data.detail.type === "thrown") return keptValue(data.detail.values[0]);
  const error = construct(data.message, data.detail, (cause) => cause && errorFrom(cause, site));
  const frames = typeof site.stack === "string" ? site.stack.replace(/^.*/, "") : "";
  error.stack = `${error.name}: ${error.message}${frames}`;
  return error;
}

function construct(message: string, e: Exclude<ErrorData["detail"], { type: "thrown" }>, causeOf: (cause?: ErrorData) => unknown): Error {
  const withFields = (fields: object, type: ErrorConstructor = Error): Error =>
    Object.assign(new type(message), Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)));
  switch (e.type) {
    case "nameTooLong": return new errors.MicrosandboxNameTooLongError(e.name, new TextEncoder().encode(e.name).length);
    case "createTimeout": return new errors.MicrosandboxCreateTimeoutError(e.name, e.timeoutMs);
    case "startTimeout": return Object.assign(new errors.MicrosandboxCreateTimeoutError(e.name, e.timeoutMs), { message });
    case "lookupTimeout": return new errors.MicrosandboxLookupTimeoutError(e.timeoutMs, e.description);
    case "pagination": return new errors.MicrosandboxPaginationError(e.pages, e.detail);
    case "backendBusy": return new errors.MicrosandboxBackendBusyError(e.waitedMs);
    case "backendPoisoned": return new errors.MicrosandboxBackendPoisonedError(causeOf(e.cause));
    case "sessionConflict": return new errors.MicrosandboxSessionConflictError(e.sessionId);
    case "runLost": return new errors.MicrosandboxRunLostError(e.sessionId, e.commandId, e.reason);
    case "runNotFinished": return new errors.MicrosandboxRunNotFinishedError(e.sessionId, e.commandId);
    case "unknownOutcome": return new errors.MicrosandboxUnknownOutcomeError(e.name);
    case "statusProbe": return new errors.MicrosandboxStatusProbeError(e.sessionId, e.commandId, e.reason, e.detail, causeOf(e.cause));
    case "logRead": return new errors.MicrosandboxLogReadError(e.sessionId, e.path, e.detail, causeOf(e.cause));
    case "runTimeoutUnsupported": return new errors.MicrosandboxRunTimeoutUnsupportedError(e.sessionId, e.timeoutMs);
    case "leaseLost": return new errors.MicrosandboxLeaseLostError(e.name, e.token);
    case "unsupported": return new errors.MicrosandboxUnsupportedError(e.feature, e.reason);

    case "invalidArgument": return withFields({ code: "invalidArgument", field: e.field }, TypeError);
    case "tooLarge": return withFields({ code: "invalidArgument", field: e.field }, RangeError);
    case "sdk": return withFields({ name: e.class.name === "Error" ? undefined : e.class.name, code: e.class.code });
    case "file": return withFields({ ...e.class, errno: e.errno });
    case "conflict": return withFields({ code: "conflict", paths: e.paths });
    case "socket": return withFields({ code: e.code, port: e.port });
    case "connectionLost":
    case "connectionSilent": return withFields({ name: "RuntimeError", code: "runtime" });
    case "execTimeout": {
      const { timeoutMs, stdout, stderr, truncated } = e;
      return withFields({ name: "ExecTimeoutError", code: "execTimeout", timeoutMs, stdout, stderr, truncated: truncated || undefined });
    }
    case "runEnded": return withFields({ code: "runEnded", sessionId: e.sessionId, exitCode: e.exitCode, output: e.output });
    case "buildFailed": return withFields({ code: "buildFailed", line: e.line, exitCode: e.exitCode, output: e.output });
    case "timeUp":
    case "suspended": return withFields({ name: "SandboxNotRunningError", code: "sandboxNotRunning" });
    case "noLongerAvailable": return withFields({ code: "sandboxNotFound" });
    case "closed": return withFields({ code: "runtimeClosed" });
    case "aborted": return withFields({ code: "internal" });
  }
}

export function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

/** With what the core needs in order to classify it. */
export function thrownValue(thrown: unknown): ThrownValue {
  const kept = keep(thrown, SHARED_KEEPER);
  try {
    const { code, name, message } = isObject(thrown) ? (thrown as Record<string, unknown>) : ({} as Record<string, unknown>);
    return { kept, isObject: isObject(thrown), code, name, message: typeof message === "string" ? message : errors.messageOf(thrown) };
  } catch {
    return { kept, isObject: false };
  }
}
