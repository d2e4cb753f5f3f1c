import { expect, test } from "vitest";
import { eventually } from "../support/observe";
import { sharedRuns, textOf } from "../support/runs";

test("with a cgroup, kill reaches a daemon that has cut every tie to the run, and leaves no cgroup", async () => {
  const { sh, submit, alive } = await sharedRuns();
  const job = await submit(`cat /proc/self/cgroup; (setsid sh -c 'echo pid $$; trap "" TERM; exec sleep 600 >/dev/null 2>&1' &); sleep 600`);
  await job.printed("pid");
  const [, cgroup, pid] = (await textOf(job.run)).match(/^0::(\/msb-run-\S+)\npid (\d+)\n$/);
  await eventually(() => sh(`readlink /proc/${pid}/fd/2; cut -d' ' -f4 /proc/${pid}/stat`)).toBe("/dev/null\n1\n");

  await job.run.kill({ graceMs: 100 });
  expect(await alive([pid])).toEqual([]);
  await eventually(() => sh("ls -d /sys/fs/cgroup/*")).not.toContain(cgroup);
});

test("kill ends the daemon that a finished run left in its cgroup, and keeps the result", async () => {
  const { submit, alive } = await sharedRuns();
  const job = await submit("setsid sleep 600 >/dev/null 2>&1 & printf $!");
  await job.run.wait();
  const { output: pid } = await job.result();
  expect(await alive([pid])).toEqual([pid]);
  await job.run.kill();
  expect(await alive([pid])).toEqual([]);
  expect(await job.run.wait()).toEqual({ exitCode: 0, reason: "exited" });
});
