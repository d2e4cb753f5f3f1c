import type { Core } from "./core";
import { HiddenField } from "./hidden";
import type { RuntimeHandle } from "./types/ports";
import type { Lease } from "./types/results";

export interface Grant {
  handle: RuntimeHandle;
  token: number;
  expiresAt: string;
  /** Whatever the core needs in order to renew or release. */
  holder: unknown;
}

const ask = new HiddenField<{ call<Result>(operation: string): Promise<Result> }>();

export class HeldLease implements Lease {
  readonly handle: RuntimeHandle;
  readonly token: number;
  expiresAt: string;

  constructor(core: Core, grant: Grant) {
    this.handle = grant.handle;
    this.token = grant.token;
    this.expiresAt = grant.expiresAt;
    const args = { handle: { id: grant.handle.id }, holder: grant.holder };
    ask.set(this, { call: (operation) => core.call(operation, args) });
  }

  async renew(): Promise<void> {
    this.expiresAt = await ask.of(this).call<string>("lease.renew");
  }

  async release(): Promise<void> {
    await ask.of(this).call("lease.release");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release();
  }
}
