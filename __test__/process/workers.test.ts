// The main thread of these scripts never loads the addon, so its last user is always a dying worker.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { rootCertificates } from "node:tls";
import { expect, test } from "vitest";
import { newRuntime, tempFolder } from "../support/sandboxes";
import { cloud, reportsOf, statuses, useCloud } from "./support";

useCloud();

const START = `
  import { once } from "node:events";
  import { Worker } from "node:worker_threads";
  async function start(workerData) {
    const worker = new Worker("./__test__/process/worker.mjs", { workerData, execArgv: [] });
    const [message] = await once(worker, "message");
    return { message, terminate: () => worker.terminate() };
  }
`;

test("50 rounds of 8 workers are terminated in mid-call, and the next worker works", { timeout: 600_000 }, async () => {
  await newRuntime().launchDetached({ name: "shared" });
  // Each runtime parses the system's certificates, which is most of what a worker would cost.
  const folder = tempFolder();
  const env = { SSL_CERT_FILE: join(folder, "one.pem"), SSL_CERT_DIR: folder };
  writeFileSync(env.SSL_CERT_FILE, rootCertificates[0]);
  const script = `${START}
    const jobs = ["lookup", "injected", "exec", "stream"];
    for (let round = 0; round < 50; round++) {
      await Promise.all([...jobs, ...jobs].map(async (job) => (await start({ job, sandbox: "shared" })).terminate()));
    }
    const last = await start({ job: "answer", sandbox: "shared" });
    report(last.message);
    await last.terminate();
    // The dead workers' endless commands are killed, and their connections closed.
    await until(async () => (await cloud.connections()).length === 0);`;
  expect(await reportsOf(script, null, { env })).toEqual(["alive\n"]);
});

test("a worker that is terminated while its create is under way leaks no sandbox", async () => {
  await cloud.fault({ route: "create", action: "delay", ms: 1500, afterEffect: true });
  await reportsOf(`${START}
    const worker = await start({ job: "launch", sandbox: "unclaimed" });
    await until(async () => (await cloud.sandboxes()).length === 1);
    await worker.terminate();
    await until(async () => (await cloud.sandboxes()).length === 0);`);
  expect(await statuses()).toEqual({});
});

test("a stuck worker's finished launch is destroyed, and one that a worker has received is not", async () => {
  await reportsOf(`${START}
    await (await start({ job: "launched", sandbox: "received" })).terminate();
    const stuck = await start({ job: "launch", sandbox: "unclaimed", isStuck: true });
    await until(async () => (await cloud.requests()).http.filter(({ route, status }) => route === "create" && status).length === 2);
    await sleep(500);
    await stuck.terminate();
    await until(async () => (await cloud.sandboxes()).length === 1);`);
  expect(await statuses()).toEqual({ received: "running" });
});
