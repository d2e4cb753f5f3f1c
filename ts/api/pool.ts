import type { Core } from "../bridge/core";
import { thrownValue } from "../bridge/error-data";
import type { SetupJob } from "../bridge/generated";
import type { Resource } from "../bridge/resource";
import { leaseOf } from "./lease";
import type { RuntimeHandle } from "./types/original";
import type { PoolOptions, SandboxPool } from "./types/pools";

const ignore = (): void => {};

/** Bad options reject each call but `close`. */
export function openPool(core: Core, options: PoolOptions): SandboxPool {
  const opening = core.runtime.createPool({ options });
  const setup = options?.setup;
  opening.then((jobs) => runSetups(core, jobs, setup)).catch(ignore);
  const close = (): Promise<void> => opening.then(({ id }) => core.pool.close({ resource: id }), ignore);
  return {
    async acquire(acquireOptions = {}) {
      return await leaseOf(core.lease, await core.pool.acquire({ resource: (await opening).id, options: acquireOptions }), true);
    },
    async stats(statsOptions = {}) {
      return await core.pool.stats({ resource: (await opening).id, options: statsOptions });
    },
    async destroy() {
      await core.pool.destroy({ resource: (await opening).id });
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}

async function runSetups(core: Core, jobs: Resource<SetupJob>, setup: PoolOptions["setup"]): Promise<void> {
  const running = new Map<number, AbortController>();

  async function run(job: number, handle: RuntimeHandle): Promise<void> {
    const unwanted = new AbortController();
    running.set(job, unwanted);
    const failure = await (async () => void (await setup?.(handle, { signal: unwanted.signal })))().catch((error: unknown) => ({ error }));
    running.delete(job);
    if (!unwanted.signal.aborted) await core.pool.endSetup({ resource: jobs.id, job, thrown: failure && thrownValue(failure.error) });
  }

  try {
    for (let next = await jobs.next(); next; next = await jobs.next()) {
      if (next.handle) run(next.job, next.handle).catch(ignore);
      else running.get(next.job)?.abort();
    }
  } finally {
    for (const unwanted of running.values()) unwanted.abort();
  }
}
