import type { Core } from "./core";
import type { RuntimeHandle } from "./types/ports";
import type { Lease } from "./types/results";

export interface Grant {
  handle: RuntimeHandle;
  token: number;
  expiresAt: string;
  /** Whatever the core needs in order to renew or release. */
  holder: unknown;
}

export class HeldLease implements Lease {
  readonly handle: RuntimeHandle;
  readonly token: number;
  expiresAt: string;
  readonly #core: Core;
  readonly #args: { handle: { id: string }; holder: unknown };

  constructor(core: Core, grant: Grant) {
    this.handle = grant.handle;
    this.token = grant.token;
    this.expiresAt = grant.expiresAt;
    this.#core = core;
    this.#args = { handle: { id: grant.handle.id }, holder: grant.holder };
  }

  async renew(): Promise<void> {
    this.expiresAt = await this.#core.call<string>("lease.renew", this.#args);
  }

  async release(): Promise<void> {
    await this.#core.call("lease.release", this.#args);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.release();
  }
}
