/// <reference lib="esnext.disposable" />
import type { SandboxLease } from "./leases";
import type { AbortOptions, MicrosandboxLaunchOptions } from "./options";
import type { RuntimeHandle } from "./original";

export interface PoolOptions {
  /** Put on each sandbox. With `launch`, `reuse` and `version`, they say which pool this is. */
  labels: Record<string, string>;
  /** Change it when `setup` changes, so that no sandbox from the old one is lent. */
  version?: string | number;
  /** How many sandboxes to keep ready. */
  size: number;
  /** The most that there are, over all processes. Defaults to `size`, and is at most 1000. */
  maxSize?: number;
  launch?: Omit<MicrosandboxLaunchOptions, "name" | "signal" | "onProgress">;
  /** Runs once for each sandbox, before it is ready. `signal` aborts if the sandbox is no longer wanted. */
  setup?: (handle: RuntimeHandle, context: { signal: AbortSignal }) => unknown;
  /** Keeps a released sandbox and its files, after ending the last holder's processes. */
  reuse?: boolean;
  /** How long a dead holder or maker keeps its sandbox. Defaults to 60,000. */
  ttlMs?: number;
  /** How long a lease that is tied to a run holds after the run's end. Defaults to 15 minutes. */
  keepMs?: number;
}

/** What a sandbox is to the pool that made it. */
export interface PoolMember {
  /** It differs between versions of a pool, and is the value of the label `agent-relay.pool`. */
  pool: string;
  version: string | null;
  /**
   * `"starting"` covers a boot, a set-up and a cleaning, and `"failed"` is one of those that was cut short.
   * `"abandoned"` has had a tenant, and waits for a pool to clean or remove it.
   */
  stage: "starting" | "ready" | "leased" | "failed" | "abandoned" | "retiring" | "stopped";
}

export interface PoolAcquireOptions extends AbortOptions {
  /** Unset, it waits without limit. */
  timeoutMs?: number;
}

/** Over all processes that share the pool. */
export interface PoolStats {
  ready: number;
  leased: number;
  /** Booting, being set up or being cleaned. */
  starting: number;
  /** Present if some did not answer. */
  unreachable?: number;
}

/** It keeps Node alive until it is closed. */
export interface SandboxPool extends AsyncDisposable {
  /** Waits for a sandbox, after earlier calls. The lease renews itself. */
  acquire(options?: PoolAcquireOptions): Promise<SandboxLease>;
  stats(options?: AbortOptions): Promise<PoolStats>;
  /** Ends this process's part. Ready sandboxes stay up, and leases go on until they are released. */
  close(): Promise<void>;
  /** Closes it, and removes the sandboxes that nobody holds. */
  destroy(): Promise<void>;
}
