/// <reference lib="esnext.disposable" />
import type { AbortOptions } from "./options";
import type { RuntimeHandle } from "./original";

export interface LeaseOptions extends AbortOptions {
  /** How long the lease lasts, from its grant and from each renewal, on the guest's clock. */
  ttlMs: number;
  /** Renews it after each third of `ttlMs`, until it is released or lost. That does not keep Node alive. */
  autoRenew?: boolean;
}

export interface TieOptions {
  /** How long the lease holds after the run's end. Defaults to the pool's `keepMs`, else 15 minutes. */
  keepMs?: number;
}

/** The sole use of a sandbox, among clients that also take leases. It gives no ownership. */
export interface SandboxLease extends AsyncDisposable {
  /** After a release or a takeover, every call with it rejects with `MicrosandboxLeaseLostError`. */
  readonly handle: RuntimeHandle;
  /** Rises with each holder of this sandbox. */
  readonly token: number;
  /** ISO 8601, on this machine's clock, and never later than the guest's own expiry. `renew` moves it. */
  readonly expiresAt: string;
  /** Aborts shortly before `expiresAt`, and when the lease is found lost or is released. */
  readonly signal: AbortSignal;
  /** Rejects with `MicrosandboxLeaseLostError` if this is no longer the holder. */
  renew(): Promise<void>;
  /** Harmless if this is no longer the holder. */
  release(): Promise<void>;
  /** Renews the lease, which from now on also holds while this durable run lives, and for `keepMs` after. */
  tieToRun(sessionId: string, options?: TieOptions): Promise<void>;
}

export interface LeaseInfo {
  token: number;
  /** ISO 8601, on this machine's clock, unless it is renewed. `null` while the run that it is tied to lives. */
  expiresAt: string | null;
}
