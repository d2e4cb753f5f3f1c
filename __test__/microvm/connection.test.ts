import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { agentSocketOf } from "../support/faults-proxy";
import { outputOf } from "../support/observe";
import { newRuntime, ownSandbox } from "../support/sandboxes";

test("runtimes past msb's 128 connections wait their turn", async () => {
  const { runtime: launcher, handle } = await ownSandbox();
  await outputOf({ runtime: launcher, handle }, "true");
  const held = launcher.spawn(handle, "sleep", ["600"]).on("error", () => {});
  // Bare sockets take the other places, since a runtime would start a helper for each.
  const sockets = Array.from({ length: 127 }, () => connect(agentSocketOf(handle.id)));
  await Promise.all(sockets.map((socket) => new Promise((resolve, reject) => socket.on("data", resolve).on("error", reject))));
  const runtimes = Array.from({ length: 3 }, () => newRuntime());
  onTestFinished(() => Promise.all(runtimes.map((runtime) => runtime.close())));

  const outputs = runtimes.map((runtime, index) => outputOf({ runtime, handle }, `echo ${index}`));
  expect(await Promise.race([...outputs, sleep(5000, "waiting")])).toBe("waiting");
  for (const socket of sockets) socket.destroy();
  expect(await Promise.all(outputs)).toEqual(["0\n", "1\n", "2\n"]);
  held.kill();
});
