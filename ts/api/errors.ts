export function messageOf(cause: unknown): string {
  try {
    return cause instanceof Error ? cause.message : String(cause);
  } catch {
    return "(a value that has no text)";
  }
}

function withCause(cause: unknown): ErrorOptions | undefined {
  return cause === undefined ? undefined : { cause };
}

/** The name is the sandbox's identity, so it is refused rather than shortened. */
export class MicrosandboxNameTooLongError extends Error {
  override readonly name = "MicrosandboxNameTooLongError";
  declare readonly code: string;
  readonly sandboxName: string;
  readonly byteLength: number;
  readonly maxByteLength = 128;

  constructor(sandboxName: string, byteLength: number) {
    super(`The sandbox name is ${byteLength} UTF-8 bytes long, and the limit is 128`);
    this.sandboxName = sandboxName;
    this.byteLength = byteLength;
  }
}

/** `createTimeoutSeconds` passed before the sandbox had booted. */
export class MicrosandboxCreateTimeoutError extends Error {
  override readonly name = "MicrosandboxCreateTimeoutError";
  declare readonly code: string;
  readonly sandboxName: string;
  readonly timeoutMs: number;

  constructor(sandboxName: string, timeoutMs: number) {
    super(`Sandbox "${sandboxName}" was not created within ${timeoutMs}ms. If the create finishes late, it is reclaimed`);
    this.sandboxName = sandboxName;
    this.timeoutMs = timeoutMs;
  }
}

/** A label lookup passed its deadline. No partial result is given. */
export class MicrosandboxLookupTimeoutError extends Error {
  override readonly name = "MicrosandboxLookupTimeoutError";
  declare readonly code: string;
  readonly timeoutMs: number;

  constructor(timeoutMs: number, description: string) {
    super(`The lookup timed out after ${timeoutMs}ms while ${description}`);
    this.timeoutMs = timeoutMs;
  }
}

/** A listing could not be read to an end that can be trusted. */
export class MicrosandboxPaginationError extends Error {
  override readonly name = "MicrosandboxPaginationError";
  declare readonly code: string;
  readonly pages: number;

  constructor(pages: number, detail: string) {
    super(`The sandbox listing failed after ${pages} page(s): ${detail}`);
    this.pages = pages;
  }
}

/** With an injected `sdk`, calls on another backend held the gate too long. It is safe to retry. */
export class MicrosandboxBackendBusyError extends Error {
  override readonly name = "MicrosandboxBackendBusyError";
  declare readonly code: string;
  readonly waitedMs: number;

  constructor(waitedMs: number) {
    super(`Other calls held the backend gate for the whole ${waitedMs}ms wait, so this call was not sent`);
    this.waitedMs = waitedMs;
  }
}

/** An injected `sdk` failed to restore its default backend, so no later call can know where it would go. */
export class MicrosandboxBackendPoisonedError extends Error {
  override readonly name = "MicrosandboxBackendPoisonedError";
  declare readonly code: string;

  constructor(cause: unknown) {
    super(
      `The SDK failed to restore its default backend (${messageOf(cause)}), so a call could reach the wrong one. ` +
        "To recover, restart the process",
      { cause },
    );
  }
}

/** The session id already belongs to another command. */
export class MicrosandboxSessionConflictError extends Error {
  override readonly name = "MicrosandboxSessionConflictError";
  declare readonly code: string;
  readonly sessionId: string;

  constructor(sessionId: string) {
    super(`Session "${sessionId}" already holds a different command, so nothing was submitted. Use another session id. In a workspace, a command also differs by its folder and its user`);
    this.sessionId = sessionId;
  }
}

/** A durable run will never give an exit code. */
export class MicrosandboxRunLostError extends Error {
  override readonly name = "MicrosandboxRunLostError";
  /** `"runLost"`, or `"runNotFound"` if the session has no record: it was never submitted, or has been removed. */
  declare readonly code: string;
  readonly sessionId: string;
  readonly commandId: string;
  readonly reason: string;

  constructor(sessionId: string, commandId: string, reason: string) {
    super(`The run of session "${sessionId}" is lost: ${reason}`);
    if (reason === "its run-state directory is gone") Object.defineProperty(this, "code", { value: "runNotFound", writable: true });
    this.sessionId = sessionId;
    this.commandId = commandId;
    this.reason = reason;
  }
}

/** The call needs a run that has ended, and this one has not. */
export class MicrosandboxRunNotFinishedError extends Error {
  override readonly name = "MicrosandboxRunNotFinishedError";
  declare readonly code: string;
  readonly sessionId: string;
  readonly commandId: string;

  constructor(sessionId: string, commandId: string) {
    super(`The run of session "${sessionId}" has not finished. Wait for it or kill it first`);
    this.sessionId = sessionId;
    this.commandId = commandId;
  }
}

/** An injected `sdk` gave no exit code for a command. */
export class MicrosandboxUnknownOutcomeError extends Error {
  override readonly name = "MicrosandboxUnknownOutcomeError";
  declare readonly code: string;
  readonly sandboxName: string;

  constructor(sandboxName: string) {
    super(
      `A command in sandbox "${sandboxName}" ended with no exit code. ` +
        "Its outcome is reported as unknown rather than defaulted to success",
    );
    this.sandboxName = sandboxName;
  }
}

/** Asking for a run's status taught nothing. The run is untouched, so ask again. */
export class MicrosandboxStatusProbeError extends Error {
  override readonly name = "MicrosandboxStatusProbeError";
  declare readonly code: string;
  readonly sessionId: string;
  readonly commandId: string;
  /** Whether the probe failed, or gave an answer that the protocol does not have. */
  readonly reason: "transport" | "unrecognized";
  readonly retryable = true;

  constructor(sessionId: string, commandId: string, reason: "transport" | "unrecognized", detail: string, cause?: unknown) {
    super(`The status of session "${sessionId}" is unknown (${reason}): ${detail}`, withCause(cause));
    this.sessionId = sessionId;
    this.commandId = commandId;
    this.reason = reason;
  }
}

/** A run's log could not be read, which is not the same as an empty log. */
export class MicrosandboxLogReadError extends Error {
  override readonly name = "MicrosandboxLogReadError";
  declare readonly code: string;
  readonly sessionId: string;
  readonly path: string;

  constructor(sessionId: string, path: string, detail: string, cause?: unknown) {
    super(`Reading the log of session "${sessionId}" at ${path} failed: ${detail}`, withCause(cause));
    this.sessionId = sessionId;
    this.path = path;
  }
}

/** A durable run was given `timeoutMs`, which could only have limited its submission. */
export class MicrosandboxRunTimeoutUnsupportedError extends Error {
  override readonly name = "MicrosandboxRunTimeoutUnsupportedError";
  declare readonly code: string;
  readonly sessionId: string;
  readonly timeoutMs: number;

  constructor(sessionId: string, timeoutMs: number) {
    super(
      `A durable run takes no timeoutMs (${timeoutMs}ms for session "${sessionId}"), so nothing was submitted. ` +
        "Use killAfterMs to limit the run, or maxDurationSeconds to limit the sandbox",
    );
    this.sessionId = sessionId;
    this.timeoutMs = timeoutMs;
  }
}

/** The backend or the injected `sdk` cannot do this. Nothing was created or run. */
export class MicrosandboxUnsupportedError extends Error {
  override readonly name = "MicrosandboxUnsupportedError";
  readonly code = "unsupported";
  /** The option or method. */
  readonly feature: string;

  constructor(feature: string, reason: string) {
    super(`\`${feature}\` is not supported here: ${reason}`);
    this.feature = feature;
  }
}

/** The lease was released, or it expired and has passed to another holder. */
export class MicrosandboxLeaseLostError extends Error {
  override readonly name = "MicrosandboxLeaseLostError";
  declare readonly code: string;
  readonly sandboxName: string;
  readonly token: number;

  constructor(sandboxName: string, token: number) {
    super(`Lease ${token} on sandbox "${sandboxName}" is no longer held. Stop using the sandbox`);
    this.sandboxName = sandboxName;
    this.token = token;
  }
}

const ERROR_CLASSES = {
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
};

for (const [name, errorClass] of Object.entries(ERROR_CLASSES)) {
  // The code is inherited, so that an error's own fields stay those that users' tests compare.
  const code = name.replace(/^Microsandbox(.)(.*)Error$/, (_, first: string, rest: string) => first.toLowerCase() + rest);
  Object.defineProperty(errorClass.prototype, "code", { value: code, writable: true });

  // A registered symbol marks each class, so that `instanceof` holds across copies of the package.
  const brand = Symbol.for(`@agent-relay/microsandbox/${name}`);
  Object.defineProperty(errorClass.prototype, brand, { value: true });
  Object.defineProperty(errorClass, Symbol.hasInstance, {
    value(this: unknown, value: unknown): boolean {
      // A user's subclass inherits this method, and must not match its parent's errors.
      if (this !== errorClass) return Function.prototype[Symbol.hasInstance].call(this, value);
      return typeof value === "object" && value !== null && brand in value;
    },
  });
}
