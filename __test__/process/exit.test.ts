import { expect, test } from "vitest";
import { cloud, reportsOf, statuses, useCloud } from "./support";

useCloud();

test("a script exits by itself with hooks set and a connection open", async () => {
  const reports = await reportsOf(`
    import { execFileSync } from "node:child_process";
    const runtime = (globalThis.kept = newRuntime({ onReclaimFailure() {}, logger() {} }));
    const handle = await runtime.launch({ name: "open", createTimeoutSeconds: 3600 });
    report((await runtime.exec(handle, "echo hi", { timeoutMs: 3_600_000, onStdout() {} })).output);
    // An idle connection closes in the end, so it must be seen open as the process goes.
    const count = \`const { connectCloud } = await import("./testbed/cloud/index.mjs");
      process.stdout.write(JSON.stringify((await (await connectCloud(process.argv[1])).connections()).length))\`;
    process.on("exit", () => report(Number(execFileSync(process.execPath, ["--input-type=module", "-e", count, cloud.url]))));`);
  expect(reports).toEqual(["hi\n", 1]);
});

test("a script exits by itself with the npm SDK injected", async () => {
  const reports = await reportsOf(`
    const runtime = (globalThis.kept = newRuntime({ sdk: await import("microsandbox"), onReclaimFailure() {} }));
    report((await runtime.exec(await runtime.launch(), "echo hi")).output);`);
  expect(reports).toEqual(["hi\n"]);
});

test("a pending call keeps the process alive, however often it has gone idle", async () => {
  const reports = await reportsOf(`
    const runtime = newRuntime();
    runtime.launch().then(async (handle) => {
      await sleep(20);
      runtime.getHomeDir(handle);
      report((await runtime.exec(handle, "sleep 1; echo late")).output);
    });`);
  expect(reports).toEqual(["late\n"]);
});

test("a pending reclamation keeps the process alive", async () => {
  await cloud.fault({ route: "create", action: "delay", ms: 1500, afterEffect: true });
  const reports = await reportsOf(`
    const abort = new AbortController();
    newRuntime().launch({ signal: abort.signal }).catch((error) => report(error.name));
    await until(async () => (await cloud.sandboxes()).length === 1);
    abort.abort();`);
  expect(reports).toEqual(["AbortError"]);
  expect(await statuses()).toEqual({});
});

test.each(["native", "injected"])("a dropped %s runtime is collected though its hooks refer to it, and its sandbox lives", async (kind) => {
  const reports = await reportsOf(
    `const sdk = input === "injected" ? await import("microsandbox") : undefined;
    let collected = 0;
    const registry = new FinalizationRegistry(() => collected++);
    const { signal } = (globalThis.kept = new AbortController());
    async function useAndDrop(name) {
      const runtime = newRuntime({ sdk, onReclaimFailure: () => runtime.id, logger: () => runtime.id });
      registry.register(runtime, name);
      await runtime.exec(await runtime.launch({ name, signal }), "true");
      await runtime.getById("absent", { signal });
    }
    for (const name of ["a", "b", "c"]) await useAndDrop(name);
    await until(() => (gc(), collected === 3));
    await until(async () => (gc(), (await cloud.connections()).length === 0));
    report(collected);`,
    kind,
    { nodeFlags: ["--expose-gc"] },
  );
  expect(reports).toEqual([3]);
  expect(await statuses()).toEqual({ a: "running", b: "running", c: "running" });
});
