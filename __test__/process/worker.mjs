// A worker thread that does the job named in its `workerData`, and posts once that is under way.

import { parentPort, workerData } from "node:worker_threads";
import { newRuntime } from "../support/provider.mjs";

const handle = { id: workerData.sandbox };
const never = () => new Promise(() => {});
const stuckSdk = { withDefaultBackend: (_backend, callback) => callback(), Sandbox: { listWith: never } };

const JOBS = {
  lookup: () => void newRuntime({ logger() {} }).findAllByLabels({}),
  injected: () => void newRuntime({ sdk: stuckSdk }).countByLabels({}),
  exec: () => void newRuntime().exec(handle, "true"),
  stream: () => new Promise((onStdout) => newRuntime().exec(handle, "while echo line; do sleep 0.01; done", { onStdout })),
  launch: () => void newRuntime().launchDetached({ name: handle.id }),
  launched: () => newRuntime().launchDetached({ name: handle.id }),
  answer: async () => (await newRuntime().exec(handle, "echo alive")).output,
};

parentPort.postMessage(await JOBS[workerData.job]());
// A stuck worker takes no more events. Any other waits to be terminated.
if (workerData.isStuck) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
else parentPort.on("message", () => {});
