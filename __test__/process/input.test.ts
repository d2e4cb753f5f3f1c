// Input as people type it. Each warning is given once in a process, so these run in one of their own.

import { expect, test } from "vitest";
import { newRuntime } from "../support/sandboxes";
import { cloud, reportsOf, useCloud } from "./support";

useCloud();

/** The warnings of a script that runs twice, with a `runtime` and a `handle`. */
async function warningsOf(body) {
  const script = `
    process.on("warning", ({ name, code, message }) => report(\`\${name} \${code} \${message}\`));
    const runtime = newRuntime();
    const handle = await runtime.launch();
    for (const round of [1, 2]) { ${body} }`;
  return reportsOf(script, null, { nodeFlags: ["--no-warnings"] });
}

const saying = (code, ...words) => expect.stringMatching(new RegExp(`^MicrosandboxWarning MICROSANDBOX_${code} .*${words.join(".*")}`));

test("a misspelt option warns, and names the nearest", async () => {
  const warnings = await warningsOf(`
    await newRuntime({ netwrok: "none", unset: undefined }).countByLabels({});
    await newRuntime({ backend: { ...cloud.backend, URL: "x" } }).countByLabels({});
    await runtime.launch({ memory: 512 });
    await runtime.exec(handle, "true", { timeout: 5 });
    await runtime.uploadBundle(handle, { files: [{ source: Buffer.from(""), destination: "/a", mdoe: 1 }] });
    await runtime.startExec(handle, "true", { sessionId: "job" });
    await runtime.getRun(handle, "job").text({ folow: true }).next();`);
  const pairs = { netwrok: "network", URL: "url", memory: "memoryMiB", timeout: "timeoutMs", mdoe: "mode", folow: "follow" };
  expect(warnings).toEqual(Object.entries(pairs).map(([typed, meant]) => saying("UNKNOWN_OPTION", `"${typed}"`, `"${meant}"`)));
});

test("an invisible character is passed on, with a warning that names it and not the text around it", async () => {
  const warnings = await warningsOf(String.raw`
    const { output } = await runtime.exec(handle, "echo hunter2\r\necho b; : '\u200b'");
    if (output !== "hunter2\r\nb\n") throw new Error(output);
    await runtime.startScript(handle, { command: "\ufefftrue" });
    await runtime.runScript(handle, { command: "echo\u00a0a", env: { TOKEN: "hunter2\r" } });
    await runtime.uploadFile(handle, Buffer.from(""), "/file\n");`);
  const named = ["command.*carriage return", "byte order mark", "no-break space", "env.TOKEN.*carriage return", "destination.*line feed"];
  expect(warnings).toEqual(named.map((words) => saying("INVISIBLE_CHARACTER", words)));
  expect(warnings.join()).not.toContain("hunter2");
});

test("a state that cannot exist, a variable that shells drop and a ~ that stays a ~ each warn", async () => {
  const warnings = await warningsOf(`
    await runtime.findByLabels({}, { states: ["running", "Stopped"] });
    await runtime.exec(handle, "true", { env: { "my-var": "x", GOOD_1: "y" } });
    await newRuntime({ runStateDir: "~/runs" }).countByLabels({});`);
  expect(warnings).toEqual([saying("UNKNOWN_STATE", '"running"', '"STARTED"'), saying("ENV_NAME", '"my-var"'), saying("LITERAL_TILDE", "runStateDir")]);
});

test("a state matches in any letter case", async () => {
  const [[started], [stopped]] = [await cloud.seed(1), await cloud.seed(1, {}, { status: "stopped" })];
  const runtime = newRuntime();
  expect(await runtime.findAllByLabels({}, { states: ["started"] })).toMatchObject([{ id: started }]);
  expect(await runtime.getById(stopped, { states: [" Stopped"] })).toMatchObject({ id: stopped });
});

test.each(["start", "stop", "destroy"])("%s of a sandbox that is not ours tells the logger how to claim it", async (method) => {
  const [[id], records] = [await cloud.seed(1), []];
  await newRuntime({ logger: (record) => records.push(record) })[method]({ id });
  expect(records).toContainEqual({ level: "warn", operation: method, sandbox: id, message: expect.stringMatching(/does not own.*`owned: true`/) });
});

test("a runtime, its runs and its leases work through a Proxy, which sees only the public calls", async () => {
  const calls = [];
  const traced = (target) =>
    new Proxy(target, {
      get(_, name, receiver) {
        const value = Reflect.get(target, name, receiver);
        if (typeof value !== "function") return value;
        return (...args) => (calls.push(name), value.apply(receiver, args));
      },
    });
  const runtime = traced(newRuntime());
  const handle = await runtime.launch();
  await runtime.startExec(handle, "printf out", { sessionId: "job" });
  const run = traced(runtime.getRun(handle, "job"));
  expect([await run.wait(), (await run.text().next()).value.data]).toEqual([{ exitCode: 0, reason: "exited" }, "out"]);
  const lease = traced(await runtime.acquireLease({}, { ttlMs: 1000 }));
  await lease.renew();
  await lease.release();
  expect(calls).toEqual(["launch", "startExec", "getRun", "wait", "text", "acquireLease", "renew", "release"]);
});

test("a Proxy that wraps all that it hands out works too", async () => {
  const deep = (target) => new Proxy(target, { get: (...args) => ((value) => (value && typeof value === "object" ? deep(value) : value))(Reflect.get(...args)) });
  expect(await deep(newRuntime()).countByLabels({})).toBe(0);
});

test("a sandbox that is gone, a missing cwd and a session that was never submitted each have a code", async () => {
  const runtime = newRuntime();
  const handle = await runtime.launch();
  await expect(runtime.exec({ id: "gone" }, "true")).rejects.toMatchObject({ code: "sandboxNotFound" });
  await expect(runtime.exec(handle, "true", { cwd: "/nope" })).rejects.toMatchObject({ code: "cwdNotFound" });
  await expect(runtime.startExec(handle, "true", { cwd: "/nope" })).rejects.toMatchObject({ code: "cwdNotFound" });
  await expect(runtime.getRun(handle, "never").wait()).rejects.toMatchObject({ name: "MicrosandboxRunLostError", code: "runNotFound" });
});
