// What a RUN step can reach, given that it owns its builder.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { BUSYBOX, BUSYBOX_NONROOT } from "../../testbed/images.mjs";
import { buildSite } from "../support/builds";
import { eventually, outputOf } from "../support/observe";
import { rejectionOf } from "../support/sandboxes";

const auth = { username: "robot", password: "registry-password" };
/** The host's server for the build is named in Buildah's arguments. */
const SERVER = `$(cat /proc/[0-9]*/cmdline | tr '\\0' '\\n' | sed -n 's,^--cache-to=\\(.*\\)/cache$,\\1,p' | head -1)`;

function storedText(store) {
  const blobs = readdirSync(join(store, "blobs")).map((name) => readFileSync(join(store, "blobs", name)));
  return blobs.map((bytes) => (bytes[0] === 0x1f ? gunzipSync(bytes) : bytes).toString("latin1")).join("");
}

test("a builder has the runtime's network, and none of its logins, variables, secrets or mounts", async (context) => {
  const ofRuntime = { network: "none", env: { HOST_VALUE: "from-the-runtime" }, user: "agent", shell: "/bin/absent", mounts: [{ guestPath: "/shared", volume: "shared" }] };
  const { project, creates, cloud, another } = await buildSite(context, { registry: { auth }, ...ofRuntime });
  let output = "";
  const building = project("FROM BASE\nRUN echo began; until [ -e /dev/shm/go ]; do sleep 0.1; done\n").build({ onOutput: (text) => (output += text) });
  await eventually(() => output).toMatch(/^began/m);
  const [{ name }] = await cloud.sandboxes();
  const look = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline $(find / /build /tmp -xdev -type f -size -99k) 2>/dev/null; touch /dev/shm/go";
  const seen = await outputOf({ runtime: another({ shell: undefined }), handle: { id: name } }, look, { user: 0 });
  await building;
  expect([/CONTAINERS_CONF=/.test(seen), seen.includes("prefix = ")]).toEqual([true, true]);
  expect([auth.password, btoa(`${auth.username}:${auth.password}`), "from-the-runtime"].filter((text) => seen.includes(text))).toEqual([]);
  const [{ body }] = await creates();
  expect(body).toMatchObject({ network: { enabled: false }, lifecycle: { ephemeral: true, idle_timeout_secs: 300 } });
  expect(JSON.stringify(body)).not.toMatch(/registry-password|from-the-runtime|shared/);
});

test("a login goes only to its own registry, by token too, and one build's login serves no other context", async (context) => {
  const { project, anotherRegistry, registry } = await buildSite(context, { registry: { auth, tokens: true } });
  const other = await anotherRegistry({ auth: { username: "other", password: "other-password" } });
  const dockerfile = `FROM BASE\nCOPY --from=${other.reference(BUSYBOX_NONROOT)} /etc/group /group\n`;
  await expect(project(dockerfile).build()).rejects.toThrow("give `registryAuth`");
  expect(other.requests.filter(({ hasLogin }) => hasLogin)).toEqual([]);

  const second = { username: "other", password: "other-password", registry: `https://${other.host}/` };
  await project(dockerfile).build({ registryAuth: [auth, second] });
  expect(registry.paths.has("/v2/team/app/manifests/1")).toBe(true);
  await expect(project(dockerfile).build()).rejects.toMatchObject({ code: "registryFailed" });
  const refused = await rejectionOf(project("FROM BASE\n").build({ registryAuth: { ...auth, password: "mistyped" } }));
  expect([refused.code, refused.message.includes("mistyped")]).toEqual(["registryFailed", false]);
});

test("a step can make the host ask no registry, and can read no layer of another context", async (context) => {
  const { project, registry } = await buildSite(context);
  await project("FROM BASE\nRUN echo theirs >/private\n").build();
  const theirs = JSON.parse(registry.paths.get("/v2/team/app/manifests/1").bytes).layers.at(-1).digest;
  const mirror = `base${Buffer.from(registry.host).toString("hex")}`;
  const paths = [`${mirror}/local/busybox/manifests/1`, `${mirror}/local/minimal/manifests/1`, `cache/blobs/${theirs}`, "cache/blobs/../../../../lock"];
  const { log } = await project(`FROM BASE\nRUN for path in ${paths.join(" ")}; do wget -qO/dev/null http://${SERVER}/v2/$path 2>/dev/null; echo got $?; done\n`).build();
  expect(log.match(/^got \d/gm)).toEqual(["got 0", "got 1", "got 1", "got 1"]);
  expect(registry.requests.filter(({ path }) => path.includes("minimal"))).toEqual([]);
});

test("contexts share no cached step, unless they are given one key", async (context) => {
  const { project, inside } = await buildSite(context);
  const made = async (end, options) => inside(await project(`FROM BASE\nRUN cat /proc/sys/kernel/random/uuid >/made\nRUN ${end}\n`).build(options), "cat /made");
  const values = [await made(":"), await made(":"), await made(":", { cacheKey: "a" }), await made("true", { cacheKey: "a" })];
  expect(values.map((value) => values.indexOf(value))).toEqual([0, 1, 2, 2]);
});

test("a secret serves its step, and ends up in no image, log or cache", async (context) => {
  const { project, inside, store, registry } = await buildSite(context);
  const buildSecrets = { token: "tok-0123456789\n", unused: undefined };
  const leak = "RUN --mount=type=secret,id=token cat /run/secrets/token | tee /copy";
  const built = await project(`FROM BASE AS fetch\n${leak}\nRUN wc -c </copy >/size\nFROM BASE\nCOPY --from=fetch /size /\n`).build({ buildSecrets });
  expect([await inside(built, "cat /size; ls /run/secrets 2>/dev/null; :"), built.log]).toEqual(["15\n", expect.stringMatching(/^\[hidden\]$/m)]);

  const error = await rejectionOf(project(`FROM BASE\n${leak}\nRUN rm /copy\n`).build({ buildSecrets, push: `${registry.host}/leaky:1` }));
  expect(error).toMatchObject({ code: "buildFailed", message: expect.stringContaining('the secret "token"') });
  const failed = await rejectionOf(project(`FROM ${registry.reference(BUSYBOX)}\n${leak}; false\n`).build({ buildSecrets }));
  expect([built.log, failed.output, failed.message, storedText(store)].filter((text) => text.includes("tok-0123"))).toEqual([]);
  expect([storedText(store).includes("BusyBox"), [...registry.paths.keys()].some((path) => path.includes("leaky"))]).toEqual([true, false]);
});

test("a short secret is hidden in the log too, and a copy of it fails the build", async (context) => {
  const { project } = await buildSite(context);
  // The second is also in each of Buildah's lines that name a step.
  const buildSecrets = { password: "hunter2", other: "STEP" };
  const mount = "RUN --mount=type=secret,id=password";
  const failed = await rejectionOf(project(`FROM BASE\nRUN echo STEP on >/text\n${mount} cat /run/secrets/password; false\n`).build({ buildSecrets }));
  expect([failed.line, failed.output.includes("hunter2")]).toEqual([3, false]);
  await expect(project(`FROM BASE\n${mount} cp /run/secrets/password /copy\n`).build({ buildSecrets })).rejects.toThrow('the secret "password"');
  await project("FROM BASE\nRUN echo STEP on >/text; touch /hunter2\n").build({ buildSecrets });
});
