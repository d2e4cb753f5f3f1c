import type { Core } from "../bridge/core";
import type { LeaseState } from "../bridge/generated";
import type { Resource } from "../bridge/resource";
import { MicrosandboxLeaseLostError } from "./errors";
import { HiddenField } from "./hidden";
import type { SandboxLease, TieOptions } from "./types/leases";
import type { RuntimeHandle } from "./types/original";

interface State {
  methods: Core["lease"];
  opened: Resource<LeaseState>;
  target: { resource: number; id: string };
  ended: AbortController;
  isWatched: boolean;
}

const state = new HiddenField<State>();

export async function leaseOf(methods: Core["lease"], opened: Resource<LeaseState>, renewsItself: boolean | undefined): Promise<SandboxLease> {
  const lease = new HeldLease(methods, opened, (await opened.next()) as LeaseState);
  if (renewsItself) void watch(lease);
  return lease;
}

class HeldLease implements SandboxLease {
  readonly handle: RuntimeHandle;
  readonly token: number;
  expiresAt: string;

  constructor(methods: Core["lease"], opened: Resource<LeaseState>, { handle, token, expiresAt }: LeaseState) {
    this.handle = handle;
    this.token = token;
    this.expiresAt = expiresAt;
    state.set(this, { methods, opened, target: { resource: opened.id, id: handle.id }, ended: new AbortController(), isWatched: false });
  }

  /** A watched lease cannot be collected before it ends, so only one whose signal is wanted is watched. */
  get signal(): AbortSignal {
    if (Date.parse(this.expiresAt) <= Date.now() && !state.of(this).isWatched) end(this);
    void watch(this);
    return state.of(this).ended.signal;
  }

  async renew(): Promise<void> {
    const { methods, target } = state.of(this);
    await extend(this, methods.renew(target));
  }

  async tieToRun(sessionId: string, options: TieOptions = {}): Promise<void> {
    const { methods, target } = state.of(this);
    await extend(this, methods.tieToRun({ ...target, sessionId, options }));
  }

  async release(): Promise<void> {
    const { methods, target } = state.of(this);
    end(this);
    await methods.release(target);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release();
  }
}

function end(lease: HeldLease, reason: unknown = new MicrosandboxLeaseLostError(lease.handle.id, lease.token)): void {
  state.of(lease).ended.abort(reason);
}

function moveExpiry(lease: HeldLease, expiresAt: string): void {
  if (expiresAt > lease.expiresAt) lease.expiresAt = expiresAt;
}

async function extend(lease: HeldLease, renewal: Promise<string>): Promise<void> {
  try {
    moveExpiry(lease, await renewal);
  } catch (error) {
    if (error instanceof MicrosandboxLeaseLostError) end(lease, error);
    throw error;
  }
}

async function watch(lease: HeldLease): Promise<void> {
  const own = state.of(lease);
  if (own.isWatched) return;
  own.isWatched = true;
  try {
    for (let news = await own.opened.watch(); news; news = await own.opened.watch()) moveExpiry(lease, news.expiresAt);
    end(lease);
  } catch (error) {
    end(lease, error);
  }
}
