// Ending commands where there are no cgroups, as for any user who is not root.

import { expect, test } from "vitest";
import { eventually, untilExists } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { runsIn, sharedRuns, textOf } from "../support/runs";

test("a hundred runs that pass their deadlines together are all ended before they finish", async (context) => {
  const { submit, sh } = runsIn(await privateSandbox(context));
  const jobs = await Promise.all(Array.from({ length: 100 }, () => submit("sleep 8; echo overran >>/root/over", { killAfterMs: 2000 })));
  for (const { run } of jobs) expect(await run.wait()).toEqual({ exitCode: 143, reason: "timed-out" });
  expect(await sh("cat /root/over 2>/dev/null | wc -l")).toBe("0\n");
});

test.each(["its deadline", "kill"])("a command that ended by itself keeps its result, though %s comes before that is recorded", async (cause) => {
  const sandbox = await sharedRuns();
  const { passed, open } = sandbox.gate();
  const job = await sandbox.submit(`echo $$; ${passed}`, cause === "kill" ? {} : { killAfterMs: 3000 });
  await job.printed("\n");
  const pid = (await textOf(job.run)).trim();
  // The supervisor is held up, as on a busy machine.
  await sandbox.sh(`kill -STOP ${job.commandId}`);
  await open();
  await sandbox.sh(`until grep -qs '^State:.Z' /proc/${pid}/status || [ ! -d /proc/${pid} ]; do sleep 0.05; done`);
  const killed = cause === "kill" && job.run.kill();
  // A kill lets the supervisor go on by itself.
  await (killed || sandbox.sh(`sleep 4; kill -CONT ${job.commandId}`));
  expect(await job.run.wait()).toEqual({ exitCode: 0, reason: "exited" });
});

test("each process gets TERM once, and what its handler starts is left to finish", async () => {
  const sandbox = await sharedRuns();
  const job = await sandbox.submit("trap 'echo term; sleep 0.5 && echo cleaned; exit' TERM; echo ready; while :; do sleep 0.1; done 2>/dev/null");
  await job.printed("ready");
  await job.run.kill({ graceMs: 30_000 });
  expect((await textOf(job.run)).replace("Terminated\n", "")).toBe("ready\nterm\ncleaned\n");
});

test("a command with a timeout that loses its connection leaves nothing outside its group", async (context) => {
  const { cloud, ...sandbox } = await privateSandbox(context);
  const { sh, alive } = runsIn(sandbox);
  const failed = sh("setsid sh -c 'echo $$ >/new; mv /new /pid; exec sleep 600' & wait", { timeoutMs: 600_000 }).catch(({ code }) => code);
  const pid = (await sh(`${untilExists("/pid")}; cat /pid`)).trim();
  await cloud.cutConnections();
  expect(await failed).toBe("runtime");
  await eventually(() => alive([pid]), 20_000).toEqual([]);
});
