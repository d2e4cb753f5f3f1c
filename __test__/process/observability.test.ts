import { expect, test } from "vitest";
import { cloud, reportsOf, useCloud } from "./support";

useCloud();

const WORK = `
  const handle = await runtime.launch({ name: "seen", env: { TOKEN: "hidden-launch-env" } });
  await runtime.exec(handle, "echo hidden-command $TOKEN", { env: { OTHER: "hidden-call-env" } });
  await runtime.exec(handle, "echo hidden-command", { cwd: "/absent" }).catch(() => {});
  await runtime.getById("seen");
  await runtime.destroy(handle);
`;

test("nothing is printed by default, whatever RUST_LOG says", async () => {
  await cloud.fault({ route: "get", action: "status", status: 503 });
  const body = `const runtime = newRuntime(); ${WORK} report("end");`;
  expect(await reportsOf(body, null, { env: { RUST_LOG: "trace" } })).toEqual(["end"]);
});

test("a logger gets a record of each call, with no command, env value or key", async () => {
  await cloud.fault({ route: "get", action: "status", status: 503, message: `bad key ${cloud.apiKey}` });
  const records = await reportsOf(`const runtime = newRuntime({ logger: report }); ${WORK}`);

  const ended = (operation, level = "debug") => ({ level, message: expect.any(String), operation, sandbox: "seen", durationMs: expect.any(Number) });
  expect(records.filter((record) => "durationMs" in record)).toEqual([
    ended("launch"),
    ended("exec"),
    ended("exec", "warn"),
    ended("getById"),
    ended("destroy"),
  ]);
  expect(records).toContainEqual(expect.objectContaining({ level: "warn", message: expect.stringMatching(/tried again/) }));
  expect(JSON.stringify(records)).not.toMatch(new RegExp(`hidden|${cloud.apiKey}`));
});

test("a logger hears its own runtime alone, and may throw or reject", async () => {
  const [heard] = await reportsOf(`
    const heard = { a: [], b: [] };
    const a = newRuntime({ logger(record) { heard.a.push(record.operation); throw new Error("from a logger"); } });
    const b = newRuntime({ async logger(record) { heard.b.push(record.operation); throw new Error("from a logger"); } });
    await Promise.all([a.countByLabels({}), b.getById("absent"), newRuntime().findByLabels({})]);
    report(heard);`);
  expect(heard).toEqual({ a: ["countByLabels"], b: ["getById"] });
});

test("a reclamation is logged after its launch has failed", async () => {
  await cloud.fault({ route: "create", action: "drop", afterEffect: true });
  const records = await reportsOf(`await newRuntime({ logger: report }).launch({ name: "lost" }).catch(() => {});`);
  expect(records).toContainEqual({ level: "info", message: expect.stringMatching(/reclaimed/), operation: "launch", sandbox: "lost" });
});

test("each call reports to the tracing channel, and its callbacks run in the bound store", async () => {
  const [events, contexts, stores] = await reportsOf(`
    import { AsyncLocalStorage } from "node:async_hooks";
    import { tracingChannel } from "node:diagnostics_channel";
    const [events, contexts, stores] = [[], [], new Set()];
    const channel = tracingChannel("@agent-relay/microsandbox");
    const names = ["start", "end", "error", "asyncStart", "asyncEnd"];
    channel.subscribe(Object.fromEntries(names.map((name) => [name, ({ operation }) => operation === "exec" && events.push(name)])));
    channel.asyncEnd.subscribe(({ result, error, ...rest }) => contexts.push({ ...rest, outcome: error ? "error" : typeof result }));
    const store = new AsyncLocalStorage();
    channel.start.bindStore(store, ({ operation }) => operation);
    const runtime = newRuntime({ logger: ({ operation }) => stores.add(operation + " in " + store.getStore()) });
    ${WORK}
    [events, contexts, [...stores]].forEach(report);`);
  expect(events).toEqual(["start", "end", "asyncStart", "asyncEnd", "start", "end", "error", "asyncStart", "asyncEnd"]);
  expect(contexts).toEqual([
    { operation: "launch", sandbox: "seen", outcome: "object" },
    { operation: "exec", sandbox: "seen", outcome: "object" },
    { operation: "exec", sandbox: "seen", outcome: "error" },
    { operation: "getById", sandbox: "seen", outcome: "object" },
    { operation: "destroy", sandbox: "seen", outcome: "undefined" },
  ]);
  expect(stores).toEqual(["launch", "exec", "getById", "destroy"].map((operation) => `${operation} in ${operation}`));
});

test("every method reports under its own name", async () => {
  const [methods, reported] = await reportsOf(`
    import { tracingChannel } from "node:diagnostics_channel";
    const reported = [];
    const channel = tracingChannel("@agent-relay/microsandbox");
    channel.start.subscribe(({ operation }) => reported.push(operation));
    const runtime = newRuntime();
    await runtime.close();
    // fs, getRun and workspace do no work.
    const methods = Object.getOwnPropertyNames(Object.getPrototypeOf(runtime)).filter((name) => !["constructor", "fs", "getRun", "workspace"].includes(name));
    for (const method of methods) await (method === "spawn" ? runtime.spawn().wait() : method === "createPool" ? runtime.createPool().stats() : runtime[method]()).catch(() => {});
    [methods, reported].forEach(report);`);
  expect(methods).toContain("exec");
  expect(reported).toEqual(["close", ...methods]);
});
