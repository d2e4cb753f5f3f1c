import type { Core } from "../bridge/core";
import type { Grant, Held } from "../bridge/generated";
import { HiddenField } from "./hidden";
import type { RuntimeHandle } from "./types/original";
import type { Lease } from "./types/results";

const state = new HiddenField<{ methods: Core["lease"]; held: Held }>();

export class HeldLease implements Lease {
  readonly handle: RuntimeHandle;
  readonly token: number;
  expiresAt: string;

  constructor(core: Core, { handle, token, expiresAt, holder, ttlMs }: Grant) {
    this.handle = handle;
    this.token = token;
    this.expiresAt = expiresAt;
    state.set(this, { methods: core.lease, held: { handle: { id: handle.id }, holder, token, ttlMs } });
  }

  async renew(): Promise<void> {
    const { methods, held } = state.of(this);
    this.expiresAt = await methods.renew(held);
  }

  async release(): Promise<void> {
    const { methods, held } = state.of(this);
    await methods.release(held);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release();
  }
}
