import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ADDON_FILE } from "../../scripts/platform.mjs";
import { tempFolder } from "../support/sandboxes";
import { reportsOf, useCloud } from "./support";

useCloud();

test.each(["native", "injected"])("a panic on the %s provider is a rejection, and the next call works", async (kind) => {
  const reports = await reportsOf(
    `import { createRequire } from "node:module";
    // Only the debug addon can be asked to panic.
    const { runtime: methods } = createRequire(import.meta.url)("./${ADDON_FILE}");
    methods.getHomeDir = methods.panicForTests;
    const runtime = newRuntime({ sdk: input === "injected" ? await import("microsandbox") : undefined });
    // More panics than the core has threads.
    for (let round = 0; round < 4; round++) report(await runtime.getHomeDir({ id: "a" }).catch((error) => error instanceof Error && error.message));
    report(await runtime.countByLabels({}));`,
    kind,
    { env: { MICROSANDBOX_ADDON_PATH: ADDON_FILE, RUST_BACKTRACE: "1" } },
  );
  expect(reports).toEqual([...Array(4).fill(expect.stringMatching(/panicked at src.binding.+\.rs:\d+/)), 0]);
});

test.each([false, true])("an error's stack shows the caller's line, with tracing %s", async (isTraced) => {
  const file = join(tempFolder(), "caller.cjs");
  const calls = [
    '(runtime) => runtime.exec({ id: "absent" }, "true")',
    '(runtime) => runtime.launch({ name: "n".repeat(200) })',
    '(runtime) => runtime.exec({ id: "absent" }, 7)',
    '(runtime) => runtime.getRun({ id: "absent" }, "s").wait()',
    '(runtime) => runtime.getRun({ id: "absent" }, "s").text().next()',
    '(runtime) => runtime.close().then(() => runtime.getById("a"))',
  ];
  writeFileSync(file, `module.exports = [${calls.join(",\n")}];`);
  const stacks = await reportsOf(
    `import { AsyncLocalStorage } from "node:async_hooks";
    import { tracingChannel } from "node:diagnostics_channel";
    const channel = tracingChannel("@agent-relay/microsandbox");
    if (input.isTraced) for (const store of [new AsyncLocalStorage(), new AsyncLocalStorage()]) channel.start.bindStore(store);
    const runtime = newRuntime();
    for (const call of (await import(input.file)).default) report(await call(runtime).catch((error) => error.stack));`,
    { file, isTraced },
  );
  expect(stacks).toEqual(calls.map((_call, index) => expect.stringContaining(`${file}:${index + 1}:`)));
  expect(stacks[1]).toMatch(/^MicrosandboxNameTooLongError: The sandbox name/);
});
