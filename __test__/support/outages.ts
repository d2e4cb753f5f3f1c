// The same two outages on either backend: connections that drop, and a sandbox that dies.
import { expect, onTestFinished } from "vitest";
import { vmPids } from "./faults";
import { agentProxy } from "./faults-proxy";
import { eventually } from "./observe";
import { isLocal, newRuntime, runtimeOptions } from "./sandboxes";

/**
 * A new runtime that reaches a sandbox through a proxy. `cut` drops its open connections, and gives their
 * number. `cutMidStream` drops one half-way through the next large frame from the guest, and
 * `cutNextRequest` in place of the next frame to it.
 */
export async function cuttableRuntime(handle) {
  const connections = new Set();
  let isArmed = false;
  let dropsRequest = false;
  let midStreamCuts = 0;
  const proxy = await agentProxy(handle.id, ({ bytes, direction, connection, forward }) => {
    connections.add(connection);
    if (dropsRequest && direction === "toGuest") {
      dropsRequest = false;
      return connection.cut();
    }
    if (!isArmed || direction !== "toClient" || bytes.length < 4000) return forward();
    isArmed = false;
    midStreamCuts++;
    connection.send(direction, bytes.subarray(0, bytes.length >> 1));
    connection.cut();
  });
  const runtime = newRuntime(proxy.overrides);
  onTestFinished(() => runtime.close().finally(proxy.close));
  return {
    runtime,
    overrides: proxy.overrides,
    cut: () => [...connections].filter((connection) => connection.isOpen).map((connection) => connection.cut()).length,
    cutMidStream: () => (isArmed = true),
    cutNextRequest: () => (dropsRequest = true),
    midStreamCuts: () => midStreamCuts,
  };
}

/** Ends a sandbox that the test launched, with no chance to flush: on a microVM, by SIGKILL to its `msb`. */
export async function crash({ runtime, handle }) {
  if (isLocal) {
    const pids = vmPids(handle.id);
    expect(pids).toHaveLength(1);
    process.kill(pids[0], "SIGKILL");
  } else {
    const { connectCloud } = await import("../../testbed/cloud/index.mjs");
    await (await connectCloud(runtimeOptions().backend.url)).crash(handle.id);
  }
  await eventually(() => runtime.getById(handle.id)).toMatchObject({ state: "STOPPED" });
}
