import { expect, test } from "vitest";
import { cloud, reportsOf, statuses, useCloud } from "./support";

useCloud();

const CLOSED = { code: "runtimeClosed", message: expect.stringMatching(/MicrosandboxRuntime is closed/) };

test.each(["runtime.close()", "runtime[Symbol.asyncDispose]()"])("%s drops connections, stops nothing, and refuses later calls", async (close) => {
  const reports = await reportsOf(`
    const runtime = (globalThis.kept = newRuntime());
    const [handle] = await Promise.all([runtime.launch({ name: "attached" }), runtime.launchDetached({ name: "detached" })]);
    await runtime.exec(handle, "true");
    const idleSince = Date.now();
    report((await cloud.connections()).length);
    await Promise.all([${close}, ${close}]);
    await ${close};
    await until(async () => (await cloud.connections()).length === 0);
    report({ beforeTheIdleLimit: Date.now() - idleSince < 14_000 });
    for (const call of [runtime.exec(handle, "true"), runtime.destroy(handle), runtime.launch()].map((each) => each.catch((error) => error))) {
      const { code, message } = await call;
      report({ code, message });
    }
    report((await newRuntime().exec(handle, "echo still here")).output);`);
  expect(reports).toEqual([2, { beforeTheIdleLimit: true }, CLOSED, CLOSED, CLOSED, "still here\n"]);
  expect(await statuses()).toEqual({ attached: "running", detached: "running" });
});

test.each(["native", "injected"])("close waits for a pending reclamation on the %s provider", async (kind) => {
  await cloud.fault({ route: "create", action: "delay", ms: 1500, afterEffect: true });
  const reports = await reportsOf(
    `const runtime = newRuntime({ sdk: input === "injected" ? await import("microsandbox") : undefined });
    const abort = new AbortController();
    const launch = runtime.launch({ signal: abort.signal }).catch((error) => error.name);
    await until(async () => (await cloud.sandboxes()).length === 1);
    abort.abort();
    report(await launch);
    await runtime.close();
    process.exit(0);`,
    kind,
  );
  expect(reports).toEqual(["AbortError"]);
  expect(await statuses()).toEqual({});
});

test("a call that is under way when the runtime closes still gets its result", async () => {
  const reports = await reportsOf(`
    const runtime = newRuntime();
    const pending = runtime.exec(await runtime.launch(), "sleep 0.3; echo done");
    await runtime.close();
    report((await pending).output);`);
  expect(reports).toEqual(["done\n"]);
});

test("a runtime that was never used closes without an addon", async () => {
  const body = `
    const runtime = newRuntime();
    await runtime.close();
    await runtime.close();
    await runtime.getById("a").catch(({ code, message }) => report({ code, message }));`;
  expect(await reportsOf(body, null, { env: { MICROSANDBOX_ADDON_PATH: "absent.node" } })).toEqual([CLOSED]);
});
