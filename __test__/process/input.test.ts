// Input as people type it. Each warning is given once in a process, so these run in one of their own.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { newRuntime, tempFolder } from "../support/sandboxes";
import { folderWith } from "../support/trees";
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

test("an unknown option that is no slip warns, and so does one that the original's port has for a like call", async () => {
  const warnings = await warningsOf(`
    await newRuntime({ tenant: "a", unset: undefined, netwrok: null }).countByLabels({}, { owned: true });
    await runtime.exec(handle, "true", { sessionId: "job", userId: 7 });
    await runtime.uploadBundle(handle, { files: [{ source: Buffer.from(""), destination: "/a", name: "a" }] });`);
  expect(warnings).toEqual(["tenant", "owned", "sessionId", "userId", "name"].map((typed) => saying("UNKNOWN_OPTION", `"${typed}"`)));
});

test("a slip in an option is refused before anything is done, and the error says what was meant", async () => {
  const runtime = newRuntime();
  const handle = await runtime.launch();
  const run = runtime.getRun(handle, "job");
  await cloud.clearRequests();
  const slips = [
    ["netwrok", "`network`", () => newRuntime({ netwrok: "none" }).launch()],
    ["netwrok", "`network`", () => runtime.launch({ netwrok: "none" })],
    ["networkPolicy", "`network`", () => runtime.launch({ networkPolicy: "none" })],
    ["launch.secret", "`secrets`", () => runtime.createPool({ labels: { a: "1" }, size: 1, launch: { secret: [] } }).acquire()],
    ["backend.URL", "`url`", () => newRuntime({ backend: { ...cloud.backend, URL: "x" } }).countByLabels({})],
    ["memory", "`memoryMiB`", () => runtime.launch({ memory: 512 })],
    ["timeout", "`timeoutMs`", () => runtime.exec(handle, "true", { timeout: 5 })],
    ["timeout_seconds", "`timeoutMs`", () => runtime.exec(handle, "true", { timeout_seconds: 5 })],
    ["workdir", "`cwd`", () => runtime.exec(handle, "true", { workdir: "/" })],
    ["evn", "`env`", () => runtime.exec(handle, "true", { evn: {} })],
    ["files[0].mdoe", "`mode`", () => runtime.uploadBundle(handle, { files: [{ source: Buffer.from(""), destination: "/a", mdoe: 1 }] })],
    ["gitIgnore", "`gitignore`", () => runtime.uploadDirectory(handle, "/absent", "/a", { gitIgnore: true })],
    ["folow", "`follow`", () => run.text({ folow: true }).next()],
    ["network", "belongs to MicrosandboxRuntime, buildImage, getOrLaunch, launch, launchDetached", () => runtime.exec(handle, "true", { network: "none" })],
    ["killAfterMs", "belongs to startExec, startScript", () => runtime.exec(handle, "true", { killAfterMs: 5 })],
    ["namePrefix", "belongs to MicrosandboxRuntime", () => runtime.launch({ namePrefix: "a" })],
    ["timeoutMs", "belongs to", () => run.wait({ timeoutMs: 5 })],
    ["states[1]", '"STARTED" or "STOPPED"', () => runtime.findByLabels({}, { states: ["Stopped", "paused"] })],
    ["runStateDir", "./~", () => newRuntime({ runStateDir: "~/runs" }).countByLabels({})],
  ];
  for (const [field, words, call] of slips) {
    await expect(call(), field).rejects.toMatchObject({ name: "TypeError", code: "invalidArgument", field, message: expect.stringContaining(words) });
  }
  expect(await cloud.requests()).toMatchObject({ http: [] });
  expect((await cloud.requests()).frames.toGuest).toEqual({});
});

test("a ~ at the start of a path on this machine is this user's home", async () => {
  const [home, cwd] = [folderWith({ "in/file": "text", "in/.env": "" }), tempFolder()];
  const script = `
    const runtime = newRuntime();
    const handle = await runtime.launch();
    process.chdir(input);
    await runtime.uploadDirectory(handle, "~/in", "/work", { exclude: ["~/in/.env"] });
    await runtime.uploadFile(handle, "~/in/file", "/work/single");
    await runtime.downloadDirectory(handle, "/work", "~/out");
    await runtime.downloadFile(handle, "/work/file", "~/out/copy");`;
  await reportsOf(script, cwd, { env: { HOME: home } });
  expect([readdirSync(join(home, "out")), readdirSync(cwd)]).toEqual([["copy", "file", "single"], []]);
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

test("a variable that shells drop warns", async () => {
  const warnings = await warningsOf(`await runtime.exec(handle, "true", { env: { "my-var": "x", GOOD_1: "y" } });`);
  expect(warnings).toEqual([saying("ENV_NAME", '"my-var"')]);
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
