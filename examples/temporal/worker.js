// node worker.js ADDRESS

import { fileURLToPath } from "node:url";
import { DefaultLogger, NativeConnection, Runtime, Worker } from "@temporalio/worker";
import { createRuntime } from "../runtime-options.mjs";
import { createActivities } from "./activities.js";

Runtime.install({ logger: new DefaultLogger("WARN") });
// A workflow that is terminated or times out cleans nothing up, so each sandbox stops by itself in the end.
const activities = createActivities(createRuntime({ maxDurationSeconds: 2 * 3600 }));
const worker = await Worker.create({
  connection: await NativeConnection.connect({ address: process.argv[2] }),
  taskQueue: "jobs",
  workflowsPath: fileURLToPath(new URL("workflows.js", import.meta.url)),
  maxConcurrentActivityTaskExecutions: 12,
  maxHeartbeatThrottleInterval: "1 second",
  activities: {
    ...activities,
    // So that the demonstration can kill a worker that has a job.
    /** @type {typeof activities.runJob} */
    runJob: (job) => (process.send?.(job.logPath), activities.runJob(job)),
  },
});
process.on("disconnect", () => process.exit());
process.send?.("ready");
await worker.run();
