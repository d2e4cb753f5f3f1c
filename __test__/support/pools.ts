import { privateCloud } from "./private-cloud";

export const labels = { pool: "ci" };
export const counts = (ready, leased = 0, starting = 0) => ({ ready, leased, starting });

/** A pool of one on a private cloud. `open` gives the same pool as another process would have it. */
export async function poolOn(context, options, overrides?) {
  const started = await privateCloud(context, overrides);
  const open = (more?) => {
    const pool = started.another().createPool({ labels, size: 1, ...options, ...more });
    context.onTestFinished(() => pool.close());
    return pool;
  };
  return { ...started, open, pool: open() };
}

/** Makes it seem to a pool's sandbox that nobody has looked after it for an hour. */
export const NEGLECT = "echo 1 >/dev/.msb-timer/unattended";
