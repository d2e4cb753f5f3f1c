import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { runWithMicroVms } from "../../testbed/microvm.mjs";
import { INSIDE, INSIDE_RANGE, installOpenssl, isEmulatedHost, LAN, OUTSIDE, REMOTE, RESOLVER, startLab, startLan } from "../support/network-lab";
import { newRuntime, NONROOT, ownSandbox, unique } from "../support/sandboxes";

const SECRETS = [
  { env: "TOKEN", value: "real-token-91c2", hosts: ["api.test"] },
  // Its name starts with the name of another.
  { env: "TOKEN_2", value: "real-second-5d0e", hosts: ["*.corp.test"] },
  // The image sets this variable too.
  { env: "IMAGE_ENV", value: "real-third-77ab", hosts: ["api.test"] },
];
const ROTATED = [{ ...SECRETS[0], value: "real-token-next" }, { ...SECRETS[1], hosts: ["api.test"] }];
const POLICY = { image: NONROOT, user: "root", network: { allow: ["api.test", "*.corp.test", INSIDE_RANGE] }, secrets: SECRETS };

let lab;

/** Runs `commandFor(path)` in the guest. Gives its output, and the request if a server got one. */
async function attempt({ runtime, handle }, commandFor) {
  const path = `/${unique()}`;
  const { output } = await runtime.exec(handle, `(${commandFor(path)}) 2>&1`, { timeoutMs: 120_000 });
  return { output, request: lab.requests.find(({ url }) => url.startsWith(path)) };
}

const get = (sandbox, host, flags = "") => attempt(sandbox, (path) => `wget -q -O- ${flags} http://${host}${path}`);

async function expectReached(sandbox, host) {
  expect(await get(sandbox, host), host).toMatchObject({ output: "served", request: { headers: { host } } });
}

async function expectRefused(sandbox, host, complaint) {
  expect(await get(sandbox, host), host).toStrictEqual({ output: expect.stringMatching(complaint), request: undefined });
}

async function expectNotLookedUp(sandbox, name) {
  lab.asked.length = 0;
  await expectRefused(sandbox, name, /bad address/);
  expect(lab.asked).toStrictEqual([]);
}

function labTests() {
  beforeAll(async () => void (lab = await startLab(["api.test", "corp.test", "git.corp.test"])));
  afterAll(() => lab?.close());

  describe("a sandbox under its runtime's allow list and secrets", () => {
    const sandbox = { runtime: newRuntime(POLICY), handle: undefined };
    let openssl;
    beforeAll(async () => {
      sandbox.handle = await sandbox.runtime.launch();
      openssl = await installOpenssl(sandbox.runtime, sandbox.handle);
    });
    afterAll(() => sandbox.handle && sandbox.runtime.destroy(sandbox.handle));

    /** Sends `text` in a header, the query and the body. The guest checks the certificate, unless `port` is given. */
    function post(name, text, { hostHeader = name, port = undefined } = {}) {
      const head = `POST %s?q=%s HTTP/1.1\\r\\nHost: ${hostHeader}\\r\\nAuthorization: Bearer %s\\r\\nConnection: close\\r\\nContent-Length: %s`;
      const checks = port ? "" : `-verify_return_error -verify_hostname ${name}`;
      const client = `${openssl} s_client -quiet -connect ${name}:${port ?? 443} ${checks}`;
      return attempt(sandbox, (path) => `t="${text}"; printf '${head}\\r\\n\\r\\n%s' ${path} "$t" "$t" "\${#t}" "$t" | ${client}`);
    }

    async function expectCutOff(sent) {
      // The handshake succeeded, so it was the request that was stopped.
      expect(await sent).toStrictEqual({ output: expect.stringContaining("verify return:1"), request: undefined });
    }

    test.each(["api.test", "corp.test", "deep.git.corp.test", INSIDE])("reaches %s", (host) => expectReached(sandbox, host));

    test.each(["other.test", "sub.api.test", "notcorp.test"])("cannot look up %s", (name) => expectNotLookedUp(sandbox, name));

    test("cannot connect outside the range", () => expectRefused(sandbox, OUTSIDE, /can't connect/));

    test("cannot use a resolver of its own choice", async () => {
      lab.asked.length = 0;
      const { output } = await attempt(sandbox, () => `nslookup -type=a api.test ${RESOLVER}`);
      expect(output).toContain("NXDOMAIN");
      expect(lab.asked).toStrictEqual([]);
    });

    test("gets no answer for an allowed name at a reserved address that no range covers", async () => {
      await expectRefused(sandbox, "outside.corp.test", /bad address/);
      expect(lab.asked).toContain("outside.corp.test");
    });

    test("sees placeholders, and no value", async () => {
      const { output } = await attempt(sandbox, () => "env; cat /proc/cmdline /proc/[0-9]*/environ");
      expect(output.split("\n")).toEqual(expect.arrayContaining(["TOKEN=$MSB_TOKEN$", "TOKEN_2=$MSB_TOKEN_2", "IMAGE_ENV=$MSB_IMAGE_ENV"]));
      expect(output).not.toContain("real-");
    });

    test("has the value put in a header to the secret's host, and in no query or body", async () => {
      const { output, request } = await post("api.test", "$IMAGE_ENV");
      expect(output).toContain("served");
      expect(request).toMatchObject({ headers: { authorization: "Bearer real-third-77ab" }, body: "$MSB_IMAGE_ENV" });
      expect(request.url).toMatch(/q=\$MSB_IMAGE_ENV$/);
    });

    test.each(["corp.test", "git.corp.test"])("has a suffix's secret delivered to %s", async (name) => {
      expect((await post(name, "$TOKEN_2")).request?.headers.authorization).toBe("Bearer real-second-5d0e");
    });

    test("cannot send a secret to another allowed host", () => expectCutOff(post("corp.test", "$TOKEN")));

    test("cannot steer a secret elsewhere with the Host header", () => expectCutOff(post("api.test", "$TOKEN", { hostHeader: "corp.test" })));

    test("sends only the placeholder over plain HTTP, or over TLS on another port", async () => {
      const plain = await get(sandbox, "api.test", '--header "Authorization: Bearer $TOKEN"');
      const otherPort = await post("api.test", "$TOKEN", { port: 8443 });
      for (const { request } of [plain, otherPort]) expect(request?.headers.authorization).toBe("Bearer $MSB_TOKEN$");
    });

    test("has its traffic counted", async () => {
      const sample = () => sandbox.runtime.getMetrics(sandbox.handle);
      const before = await sample();
      await expectReached(sandbox, INSIDE);
      for (const counter of ["networkSentBytes", "networkReceivedBytes"]) {
        await expect.poll(async () => (await sample())[counter], { timeout: 60_000, interval: 500 }).toBeGreaterThan(before[counter]);
      }
    });

    test("has its secrets rotated, moved and removed while it runs, and never sees a value", async () => {
      const { runtime, handle } = sandbox;
      const sent = async (name, variable) => (await post(name, variable)).request?.headers.authorization;
      const again = (secrets) => newRuntime({ ...POLICY, secrets }).getOrLaunch({ name: handle.id });
      expect(await sent("api.test", "$TOKEN")).toBe("Bearer real-token-91c2");

      await expect(runtime.updateSecrets(handle, [...ROTATED, { ...ROTATED[0], env: "NEW" }])).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError" });
      await expect(runtime.updateSecrets(handle, [{ ...ROTATED[0], hosts: ["other.test"] }])).rejects.toMatchObject({ name: "TypeError", field: "secrets[0].hosts" });
      await again(SECRETS);

      await newRuntime().updateSecrets(handle, ROTATED);
      expect([await sent("api.test", "$TOKEN"), await sent("api.test", "$TOKEN_2")]).toEqual(["Bearer real-token-next", "Bearer real-second-5d0e"]);
      await expectCutOff(post("corp.test", "$TOKEN_2"));
      expect(await sent("api.test", "$IMAGE_ENV")).toBe("Bearer $MSB_IMAGE_ENV");
      expect((await attempt(sandbox, () => "env; cat /proc/cmdline /proc/[0-9]*/environ")).output).not.toContain("real-");

      expect(await again(ROTATED)).toMatchObject({ created: false });
      for (const stale of [SECRETS, [SECRETS[0], ROTATED[1]]]) await expect(again(stale)).rejects.toMatchObject({ code: "policyMismatch" });
    });

    test("keeps both, as they are now, when a runtime that has neither starts it again", async () => {
      await sandbox.runtime.stop(sandbox.handle);
      const other = newRuntime();
      await other.start(await other.getById(sandbox.handle.id, { owned: true, states: null }));
      await expectRefused(sandbox, OUTSIDE, /can't connect/);
      await expectNotLookedUp(sandbox, "other.test");
      openssl = await installOpenssl(sandbox.runtime, sandbox.handle);
      expect((await post("api.test", "$TOKEN")).request?.headers.authorization).toBe("Bearer real-token-next");
    });
  });

  test("a launch's list replaces the runtime's, and addresses alone give no DNS", async () => {
    const sandbox = await ownSandbox({ network: { allow: [OUTSIDE, RESOLVER] }, secrets: [] }, POLICY);
    await expectReached(sandbox, OUTSIDE);
    await expectRefused(sandbox, INSIDE, /can't connect/);
    await expectNotLookedUp(sandbox, "api.test");
    await expectNotLookedUp(sandbox, "outside.corp.test");
    expect((await attempt(sandbox, () => 'echo "[$TOKEN]"')).output).toBe("[]\n");
  });

  test("by default a guest reaches public addresses, but not this machine or its neighbours at theirs", async (context) => {
    context.onTestFinished(await startLan());
    const urlOf = (address) => `http://${address.includes(":") ? `[${address}]` : address}:8080/`;
    const sandbox = await ownSandbox({}, { image: NONROOT });
    const fetchInGuest = async (address) => (await attempt(sandbox, () => `wget -q -O- ${urlOf(address)}`)).output;
    for (const address of REMOTE) expect(await fetchInGuest(address), address).toBe("served");
    for (const [what, address] of Object.entries(LAN)) {
      expect(await (await fetch(urlOf(address))).text(), what).toBe("served");
      expect.soft(await fetchInGuest(address), what).toMatch(/can't connect/);
    }
  });

  test('"none" gives no network card, and no other way out', async () => {
    const sandbox = await ownSandbox({ network: "none", secrets: [] }, POLICY);
    const { output } = await attempt(sandbox, () => "ls -d /sys/class/net/lo /sys/class/net/*/device 2>/dev/null");
    expect(output).toBe("/sys/class/net/lo\n");
    await expectRefused(sandbox, INSIDE, /unreachable/);
    await expectNotLookedUp(sandbox, "api.test");
  });
}

if (isEmulatedHost) {
  describe("in the lab", labTests);
} else {
  // The lab must stay off a real machine's network configuration.
  test("the lab's tests pass in an emulated host", { timeout: 1_200_000 }, async () => {
    const vitest = [process.execPath, "node_modules/vitest/vitest.mjs", "run", fileURLToPath(import.meta.url)];
    expect(await runWithMicroVms(vitest, { emulate: true, images: [NONROOT] })).toBe(0);
  });
}
