import { MicrosandboxUnsupportedError } from "@agent-relay/microsandbox";
import { inspect } from "node:util";
import { describe, expect, test } from "vitest";
import { privateCloud } from "../support/private-cloud";
import { cloudControls, newRuntime, ownSandbox, rejectionOf, sharedSandbox } from "../support/sandboxes";

const VALUE = "hidden-value-4b7e";
const SECRET = { env: "TOKEN", value: VALUE, hosts: ["api.test"] };
const AUTH = { username: "fleet", password: "hidden-password-c19a" };

/** The body of the create that a launch sends. The cloud refuses it, so nothing boots. */
async function bodyOf(launchOptions, runtimeOptions = {}) {
  const cloud = await cloudControls();
  await cloud.fault({ route: "create", action: "status", status: 400, message: "only looking" });
  await expect(newRuntime(runtimeOptions).launch(launchOptions)).rejects.toThrow("only looking");
  return (await cloud.requests()).http.findLast(({ route }) => route === "create").body;
}

async function refusalBeforeAnyRequest(call) {
  const cloud = await cloudControls();
  await cloud.clearRequests();
  const error = await rejectionOf(call());
  expect((await cloud.requests()).http).toStrictEqual([]);
  expect(inspect(error)).not.toContain("hidden-");
  return error;
}

const destinationsOf = ({ network }) => network.policy.rules.map(({ destination }) => destination);

describe.each([
  ["a launch", (options) => bodyOf(options)],
  ["the runtime", (options) => bodyOf({}, options)],
])("the create request holds, from %s,", (_, send) => {
  test("an allow list that denies the rest", async () => {
    const { network } = await send({ network: { allow: ["API.test.", "*.corp.test", "198.51.100.0/24", "2001:db8::1"] } });
    const destinations = [{ domain: "api.test" }, { domain_suffix: "corp.test" }, { cidr: "198.51.100.0/24" }, { cidr: "2001:db8::1/128" }];
    const rules = destinations.map((destination) => ({ action: "allow", direction: "egress", destination, ports: [], protocols: [] }));
    expect(network.policy).toStrictEqual({ default_egress: "deny", default_ingress: "deny", rules });
  });

  test.each([
    ["none", false],
    [{ allow: [] }, true],
  ])("the network %j", async (network, enabled) => {
    expect((await send({ network })).network).toMatchObject({ enabled, policy: { default_egress: "deny", rules: [] } });
  });

  test("a secret, once and bound to its hosts, beside the allow list", async () => {
    const body = await send({ network: { allow: ["api.test", "*.corp.test"] }, secrets: [{ ...SECRET, hosts: ["api.test", "*.git.corp.test"] }] });
    const allowed_hosts = [{ type: "exact", value: "api.test" }, { type: "wildcard", value: "*.git.corp.test" }];
    expect(body.network.secrets.entries).toMatchObject([
      { env_var: "TOKEN", value: VALUE, placeholder: "$MSB_TOKEN", allowed_hosts, require_tls_identity: true },
    ]);
    expect(destinationsOf(body)).toHaveLength(2);
    expect(JSON.stringify(body).split(VALUE)).toHaveLength(2);
  });

  test("the disk, the user and the registry's credentials", async () => {
    expect(await send({ diskMiB: 8193, user: "agent", registryAuth: AUTH })).toMatchObject({
      resources: { disk_size_mib: 8193 },
      runtime: { user: "agent" },
      registry: AUTH,
    });
  });
});

test("with none of them set, the request names none", async () => {
  const body = await bodyOf({});
  expect(body.registry ?? body.network.policy ?? body.network.secrets ?? body.resources.disk_size_mib ?? body.runtime.user).toBeNull();
  expect(Object.keys(body.labels)).toStrictEqual(["agent-relay.create"]);
});

test("a launch's network and secrets each replace the runtime's whole, and unset they keep it", async () => {
  const defaults = { network: { allow: ["api.test"] }, secrets: [SECRET] };
  const replaced = await bodyOf({ network: { allow: ["other.test"] }, secrets: [] }, defaults);
  expect(destinationsOf(replaced)).toStrictEqual([{ domain: "other.test" }]);
  expect(JSON.stringify(replaced)).not.toContain(VALUE);
  const kept = await bodyOf({ network: null, secrets: undefined }, defaults);
  expect(destinationsOf(kept)).toStrictEqual([{ domain: "api.test" }]);
  expect(kept.network.secrets.entries).toHaveLength(1);
});

test("no placeholder is the start of another", async () => {
  const { network } = await bodyOf({ secrets: ["KEY", "KEY_2", "OTHER"].map((env) => ({ ...SECRET, env })) });
  expect(network.secrets.entries.map(({ placeholder }) => placeholder)).toStrictEqual(["$MSB_KEY$", "$MSB_KEY_2", "$MSB_OTHER"]);
});

test("a runtime's credentials go only with an image on its own image's registry", async () => {
  const defaults = { image: "registry.test/base:1", registryAuth: AUTH };
  expect((await bodyOf({ image: "registry.test/other:2" }, defaults)).registry).toMatchObject(AUTH);
  expect((await bodyOf({ image: "elsewhere.test/base:1" }, defaults)).registry).toBeUndefined();
  expect((await bodyOf({ image: "elsewhere.test/base:1", registryAuth: AUTH }, defaults)).registry).toMatchObject(AUTH);
});

test("commands run as `user`, from any runtime", async () => {
  const { runtime, handle } = await ownSandbox({ user: "agent" });
  for (const each of [runtime, newRuntime()]) expect((await each.exec(handle, "id -un")).output).toBe("agent\n");
});

describe("bad input is refused before any request:", () => {
  const SHARED = [
    ["network", { network: "None" }],
    ["network", { network: false }],
    ["network", { network: ["api.test"] }],
    ["network.allow", { network: {} }],
    ["network.allow", { network: { allow: "api.test" } }],
    ["network.alow", { network: { alow: ["api.test"] } }],
    ["network.deny", { network: { allow: ["*.corp.test"], deny: ["git.corp.test"] } }],
    ["network.ports", { network: { allow: ["api.test"], ports: [443] } }],
    ...["https://api.test", "api.test:443", "*", "*.test", "198.51.100.0/33", ""].map((rule) => ["network.allow[0]", { network: { allow: [rule] } }]),
    ["secrets", { secrets: SECRET }],
    ["secrets", { secrets: [SECRET, SECRET] }],
    ["secrets[0]", { secrets: [VALUE] }],
    ["secrets[0].paths", { secrets: [{ ...SECRET, paths: ["/v1"] }] }],
    ["secrets[0].env", { secrets: [{ ...SECRET, env: `TOKEN=${VALUE}` }] }],
    ["secrets[0].value", { secrets: [{ ...SECRET, value: undefined }] }],
    ["secrets[0].value", { secrets: [{ ...SECRET, value: `${VALUE}\n` }] }],
    ["secrets[0].hosts", { secrets: [{ ...SECRET, hosts: [] }] }],
    ...["*", "*.test", "198.51.100.1"].map((host) => ["secrets[0].hosts[0]", { secrets: [{ ...SECRET, hosts: [host] }] }]),
    ...["none", { allow: ["other.test"] }, { allow: ["198.51.100.0/24"] }].map((network) => ["secrets[0].hosts", { network, secrets: [SECRET] }]),
    ["registryAuth.username", { registryAuth: { user: "fleet", password: AUTH.password } }],
    ["diskMiB", { diskMiB: 1.5 }],
    ["user", { user: "" }],
  ];

  test.each(SHARED)("%s (%#)", async (field, options) => {
    for (const call of [() => newRuntime().launch(options), () => newRuntime(options).launchDetached()]) {
      expect(await refusalBeforeAnyRequest(call)).toMatchObject({ name: "TypeError", field });
    }
  });

  test.each([
    ["env.TOKEN", { env: { TOKEN: VALUE } }],
    ["secrets[0].hosts", { network: "none" }],
    ["labels.agent-relay.policy", { labels: { "agent-relay.policy": "mine" } }],
  ])("a launch that clashes with the runtime at %s", async (field, options) => {
    const error = await refusalBeforeAnyRequest(() => newRuntime({ secrets: [SECRET] }).launch(options));
    expect(error).toMatchObject({ name: "TypeError", field });
  });
});

test.each([
  ["image", (runtime) => runtime.launch({ image: "./rootfs" })],
  ["replaceExisting", () => newRuntime({ replaceExisting: true }).launch()],
  ["createSnapshot", (runtime, handle) => runtime.createSnapshot(handle, "name")],
  ["listSnapshots", (runtime) => runtime.listSnapshots()],
  ["removeSnapshot", (runtime) => runtime.removeSnapshot("name")],
  ["getMetrics", (runtime, handle) => runtime.getMetrics(handle)],
])("the cloud's lack of %s is known before any request", async (feature, call) => {
  const { runtime, handle } = await sharedSandbox();
  const error = await refusalBeforeAnyRequest(() => call(runtime, handle));
  expect(error).toBeInstanceOf(MicrosandboxUnsupportedError);
  expect(error.feature).toBe(feature);
});

test("no secret or password shows in an error, a log record, a label or an inspected object", async () => {
  const [cloud, records] = [await cloudControls(), []];
  const { runtime, handle } = await ownSandbox({}, { secrets: [SECRET], registryAuth: AUTH, logger: (record) => records.push(record) });
  const { labels } = (await cloud.sandboxes()).find(({ name }) => name === handle.id);
  expect(labels).toHaveProperty(["agent-relay.policy"]);

  await cloud.fault({ route: "create", action: "status", status: 422, message: `cannot use ${VALUE} or ${AUTH.password}` });
  const error = await rejectionOf(runtime.launch());
  expect(error.message).toContain("cannot use [redacted] or [redacted]");
  expect(records).not.toStrictEqual([]);
  expect(inspect([runtime, handle, labels, error, records], { showHidden: true, depth: Infinity })).not.toContain("hidden-");
});

test("a service without volumes refuses a mount before anything is created", async (context) => {
  const { cloud, runtime } = await privateCloud(context);
  await cloud.fault({ route: "volumes", action: "status", status: 404 });
  await expect(runtime.launch({ mounts: [{ guestPath: "/cache", volume: "cache" }] })).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError", feature: "mounts" });
  expect(await cloud.sandboxes()).toEqual([]);
});
