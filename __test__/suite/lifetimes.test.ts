import { expect, onTestFinished, test } from "vitest";
import { eventually, outputOf } from "../support/observe";
import { isLocal, isNative, newRuntime, ON_MICROVM, rejectionOf } from "../support/sandboxes";

const minutesTo = ({ endsAt }) => (Date.parse(endsAt) - Date.now()) / 60_000;

test.skipIf(!isNative)("a sandbox stops itself cleanly when its lifetime is up, with no client, and a start gives it the launch's again", ON_MICROVM, async () => {
  const [launcher, runtime] = [newRuntime(), newRuntime()];
  const launched = await launcher.launchDetached({ lifetimeMs: 3_600_000, maxDurationSeconds: 7200 });
  const handle = await runtime.getById(launched.id, { owned: true });
  onTestFinished(() => runtime.destroy(handle));
  await launcher.startExec(handle, "trap 'echo TERM >/var/tmp/last-words; exit 3' TERM; echo up; sleep 600 & wait", { sessionId: "job" });
  await launcher.getRun(handle, "job").output({ follow: true }).next();
  expect(minutesTo(await launcher.getLifetime(handle))).toBeCloseTo(60, -1);
  expect(minutesTo(await launcher.setLifetime(handle, Infinity))).toBeCloseTo(120, -1);
  await launcher.setLifetime(handle, isLocal ? 5000 : 1000);
  await launcher.close();
  await eventually(() => runtime.getById(handle.id)).toMatchObject({ state: "STOPPED" });

  await runtime.start(handle);
  expect(await outputOf({ runtime, handle }, "cat /var/tmp/last-words")).toBe("TERM\n");
  expect(await runtime.getRun(handle, "job").wait()).toMatchObject({ exitCode: 3 });
  expect(minutesTo(await runtime.getLifetime(handle))).toBeCloseTo(60, -1);

  const cutShort = rejectionOf(runtime.exec(handle, "sleep 600"));
  await runtime.setLifetime(handle, 1000);
  expect(await cutShort).toMatchObject({ code: "sandboxNotRunning", message: expect.stringContaining("its time was up (`lifetimeMs`)") });
  await eventually(() => runtime.getById(handle.id)).toMatchObject({ state: "STOPPED" });
});

test.skipIf(isNative)("an injected SDK refuses a lifetime, a route, new secrets and a lease's handle", async () => {
  const [runtime, handle] = [newRuntime(), { id: "any" }];
  const calls = {
    lifetimeMs: () => runtime.launch({ lifetimeMs: 1000 }),
    setLifetime: () => runtime.setLifetime(handle, 1000),
    getLifetime: () => runtime.getLifetime(handle),
    exposeHostPort: () => runtime.exposeHostPort(handle, 80),
    updateSecrets: () => runtime.updateSecrets(handle, []),
    getPoolMember: () => runtime.getPoolMember(handle),
    destroyUnlessLeased: () => runtime.destroyUnlessLeased(handle),
    leaseKey: () => runtime.exec({ ...handle, leaseKey: "1:n-a" }, "true"),
  };
  for (const [feature, call] of Object.entries(calls)) await expect(call()).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError", feature });
});
