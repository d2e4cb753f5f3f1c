import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { everythingIn, requestsTo } from "../support/observe";
import { privateCloud, privateSandbox } from "../support/private-cloud";
import { inAnotherProcess, rejectionOf, tempFolder } from "../support/sandboxes";

const namesOn = async (cloud) => (await cloud.sandboxes()).map((sandbox) => sandbox.name).sort();

/** An environment in which every way to choose a default backend leads to `decoy`. */
function leadingTo(decoy, profiles = {}) {
  const home = tempFolder();
  const config = join(home, "elsewhere.json");
  const all = { decoy: { backend: "cloud", url: decoy.url, api_key_ref: `inline:${decoy.apiKey}` }, ...profiles };
  writeFileSync(config, JSON.stringify({ active_profile: "decoy", profiles: all }));
  return { MSB_HOME: home, MSB_CONFIG_PATH: config, MSB_BACKEND: "cloud", MSB_PROFILE: "decoy", MSB_API_KEY: decoy.apiKey, MSB_API_URL: decoy.url };
}

test("runtimes on two clouds and the local backend work at once, whatever the environment says", async (context) => {
  const [a, b, decoy] = (await Promise.all([0, 1, 2].map(() => privateCloud(context)))).map(({ cloud }) => cloud);
  await decoy.seed(1);
  const stdout = await inAnotherProcess(
    `const visit = async (backend, index) => {
      const runtime = newRuntime({ backend });
      const handle = await runtime.launch({ name: "on-" + index, env: { WHO: String(index) } });
      await runtime.stop(handle);
      await runtime.start(handle);
      return (await runtime.exec(handle, "printf $WHO")).output;
    };
    const local = newRuntime({ backend: "local" }).countByLabels({}, { states: null });
    console.log(JSON.stringify(await Promise.all([local, ...input.map(visit)])));`,
    [a.backend, b.backend, a.backend, b.backend],
    { env: leadingTo(decoy) },
  );
  expect(JSON.parse(stdout)).toEqual([0, "0", "1", "2", "3"]);
  expect([await namesOn(a), await namesOn(b)]).toEqual([["on-0", "on-2"], ["on-1", "on-3"]]);
  expect((await decoy.requests()).http).toEqual([]);
});

test("a call that hangs on one cloud holds up no call on another", async (context) => {
  const [stuck, free] = await Promise.all([privateCloud(context), privateCloud(context, { backendQueueTimeoutMs: 1 })]);
  await stuck.cloud.fault({ route: "list", action: "hang" });
  const controller = new AbortController();
  const hung = rejectionOf(stuck.runtime.countByLabels({}, { signal: controller.signal }));
  await free.runtime.launch();
  expect(await free.runtime.countByLabels({})).toBe(1);
  controller.abort();
  expect(await hung).toBe(controller.signal.reason);
});

test("a profile gives its own URL and key, and a bad one is an error that reaches no backend", async (context) => {
  const [a, b, decoy] = (await Promise.all([0, 1, 2].map(() => privateCloud(context)))).map(({ cloud }) => cloud);
  const env = leadingTo(decoy, {
    inline: { backend: "cloud", url: a.url, api_key_ref: `inline:${a.apiKey}` },
    variable: { backend: "cloud", url: b.url, api_key_ref: "env:KEY_OF_B" },
    unset: { backend: "cloud", url: b.url, api_key_ref: "env:UNSET_KEY" },
    bare: { backend: "cloud", url: b.url, api_key_ref: b.apiKey },
    home: { backend: "local" },
  });
  const stdout = await inAnotherProcess(
    `const visit = async (backend) => {
      const runtime = newRuntime({ backend });
      return (await runtime.exec(await runtime.launch({ name: backend.profile }), "printf ran")).output;
    };
    console.log(JSON.stringify(await Promise.all(input.map((backend) => visit(backend).catch((error) => error.code + " " + error.message)))));`,
    [{ profile: "inline" }, ...["variable", "unset", "bare", "home", "absent"].map((profile) => ({ kind: "cloud", profile }))],
    { env: { ...env, KEY_OF_B: b.apiKey } },
  );
  const problems = [/"unset".*UNSET_KEY/, /"bare".*api_key_ref/, /"home" is not a cloud/, /"absent" not found/];
  expect(JSON.parse(stdout)).toEqual(["ran", "ran", ...problems.map((problem) => expect.stringMatching(`^invalidConfig .*${problem.source}`))]);
  expect(stdout).not.toContain(b.apiKey);
  expect([await namesOn(a), await namesOn(b)]).toEqual([["inline"], ["variable"]]);
  expect((await decoy.requests()).http).toEqual([]);
});

test("a URL may end with a slash", async (context) => {
  const { cloud, another, handle } = await privateSandbox(context);
  expect((await another({ backend: { ...cloud.backend, url: `${cloud.url}/` } }).exec(handle, "printf ran")).output).toBe("ran");
});

test("a wrong or malformed key fails at once, and is not shown", async (context) => {
  const { cloud, another } = await privateCloud(context);
  const failureWith = (apiKey) => rejectionOf(another({ backend: { ...cloud.backend, apiKey } }).getById("any"));
  const [wrong, malformed] = [await failureWith("hunter2-wrong"), await failureWith("hunter2\nbroken")];
  expect([wrong.code, malformed.code]).toEqual(["cloudHttp", "invalidConfig"]);
  expect(everythingIn([wrong, malformed])).not.toContain("hunter2");
  expect(await requestsTo(cloud, "get")).toHaveLength(1);
});

test("a name that is no sandbox's reaches no other route", async (context) => {
  const { cloud, runtime } = await privateCloud(context);
  for (const id of ["", "..", "a/stop", "a?b"]) expect(await runtime.getById(id)).toBeNull();
  expect((await cloud.requests()).http).toEqual([]);
});

test("replaceExisting is refused before anything is sent", async (context) => {
  const { cloud, runtime } = await privateCloud(context, { replaceExisting: true });
  await expect(runtime.launch()).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError", feature: "replaceExisting" });
  expect((await cloud.requests()).http).toEqual([]);
});

test("a server that echoes the key or an env value gets neither into an error or a log", async (context) => {
  const records = [];
  const { cloud, runtime, another } = await privateCloud(context, { logger: (record) => records.push(record) });
  const env = { TOKEN: 'hunter2 "quoted"' };
  const handle = await runtime.launch({ env });
  async function echoedBy(route, call, quoted = [cloud.apiKey, env.TOKEN, JSON.stringify(env)]) {
    await cloud.fault({ route, action: "status", status: 400, message: `refused: ${quoted.join(" ")}` });
    return rejectionOf(call());
  }

  const errors = [
    await echoedBy("create", () => runtime.launch({ env })),
    await echoedBy("get", () => runtime.getById(handle.id), [cloud.apiKey]),
    await echoedBy("list", () => runtime.countByLabels({}), [cloud.apiKey]),
    await echoedBy("stop", () => runtime.stop(handle)),
    await echoedBy("delete", () => runtime.destroy(handle)),
    await echoedBy("start", () => runtime.start(handle)),
  ];
  for (const error of errors) expect(error.message).toContain("refused: [redacted]");
  await runtime.start(handle);
  errors.push(await echoedBy("agent", () => another().exec(handle, "true", { env })));
  expect(records).not.toEqual([]);
  for (const secret of [cloud.apiKey, "hunter2"]) expect(everythingIn([errors, records])).not.toContain(secret);
});
