import { expect, test } from "vitest";
import { relaySandbox } from "../support/cli";
import { runsIn, textOf } from "../support/runs";
import { newRuntime, NONROOT, unique } from "../support/sandboxes";

test("a microVM boots, runs a command and a durable run on its files, and is destroyed", async () => {
  const [runtime, labels] = [newRuntime({ image: NONROOT }), { smoke: unique() }];
  const handle = await runtime.launch({ labels });
  const { sh, submit } = runsIn({ runtime, handle });
  await runtime.uploadFile(handle, Buffer.from("one\n"), "notes");
  expect(await sh("echo two >>notes; uname -s; id -u")).toBe("Linux\n1000\n");

  const command = "echo three >>notes; cat notes; exit 3";
  const { sessionId } = await submit(command);
  const stranger = newRuntime();
  const again = await runsIn({ runtime: stranger, handle: await stranger.findByLabels(labels) }).submit(command, { sessionId });
  expect([again.reconciled, await again.run.wait()]).toEqual([true, { exitCode: 3, reason: "exited" }]);
  expect([await textOf(again.run), String(await runtime.downloadFile(handle, "notes"))]).toEqual(Array(2).fill("one\ntwo\nthree\n"));

  expect(await relaySandbox(["doctor", "--backend", "local"])).toMatchObject({ code: 0 });
  expect(await relaySandbox(["logs", "--follow", handle.id, sessionId, "--backend", "local"])).toEqual({ code: 3, stdout: "one\ntwo\nthree\n", stderr: "" });

  await runtime.destroy(handle);
  expect(await stranger.getById(handle.id)).toBeNull();
});
