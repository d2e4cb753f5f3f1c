import { execFile } from "node:child_process";
import { readdirSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { BUILDER, BUSYBOX, BUSYBOX_NONROOT } from "../../testbed/images.mjs";
import { buildSite } from "../support/builds";
import { eventually } from "../support/observe";
import { rejectionOf } from "../support/sandboxes";

const CLI = fileURLToPath(new URL("../../dist/cli.js", import.meta.url));
const stamp = (name) => `RUN cat /proc/sys/kernel/random/uuid >/${name}`;

test("an unchanged context boots nothing, and a change reruns only the steps from there on", async (context) => {
  const { project, inside, creates, registry } = await buildSite(context);
  const steps = `FROM BASE\n${stamp("first")}\nCOPY file /\n${stamp("second")}\n`;
  const { build, edit, folder } = project(`${steps}${stamp("last")}\n`, { file: "one" });
  const stamps = async (built) => (await inside(built, "cat /first /second /last")).trim().split("\n");
  const kept = async (built) => (await stamps(built)).map((value, index) => value === original[index]);
  const [first, file] = [await build(), join(folder, "file")];
  const original = await stamps(first);

  // Only a file that has been still for a while is trusted by its times.
  await sleep(2100);
  const booted = (await creates()).length;
  for (let again = 0; again < 2; again++) expect(await build()).toEqual({ ...first, cached: true, log: "" });
  expect(await creates()).toHaveLength(booted);

  const { mtime } = statSync(file);
  writeFileSync(file, "two");
  utimesSync(file, mtime, mtime);
  expect(await kept(await build())).toEqual([true, false, false]);
  edit(`${steps}${stamp("last")} && true\n`, { file: "one" });
  expect(await kept(await build())).toEqual([true, true, false]);
  expect(await kept(await build({ noCache: true }))).toEqual([false, false, false]);

  edit(`${steps}${stamp("last")}\n`);
  expect(await build()).toMatchObject({ image: first.image, cached: true });
  expect(registry.paths.get("/v2/team/app/manifests/1").digest).toBe(first.digest);
});

test("a base stays as it was until `pull` finds a newer one", async (context) => {
  const { project, inside, registry } = await buildSite(context);
  registry.publish("base:latest", BUSYBOX);
  const { build, edit } = project(`FROM ${registry.host}/base\nRUN true\n`);
  const first = await build();
  expect(await build({ pull: true })).toMatchObject({ image: first.image, cached: true });

  registry.publish("base:latest", BUSYBOX_NONROOT);
  edit(`FROM ${registry.host}/base\nRUN :\n`);
  expect(await inside(await build(), "id -un")).toBe("root\n");
  const pulled = await build({ pull: true });
  expect([await inside(pulled, "id -un"), (await build()).image]).toEqual(["agent\n", pulled.image]);
});

test("images and caches are listed, and removing them frees all their space", async (context) => {
  const { project, runtime, store } = await buildSite(context);
  const [one, other] = [project("FROM BASE\nRUN echo 1 >/a\n"), project("FROM BASE\nRUN echo 2 >/a\n")];
  const built = [await one.build(), await other.build({ cacheKey: "tenant 2" })];
  const described = { createdAt: expect.stringMatching(/Z$/), sizeBytes: expect.toSatisfy((bytes) => bytes > 500_000) };
  expect(await runtime.listBuiltImages()).toEqual([{ image: built[1].image, cacheKey: "tenant 2", ...described }, { image: built[0].image, cacheKey: one.folder, ...described }]);
  expect(await runtime.listBuildCaches()).toMatchObject([{ cacheKey: "tenant 2" }, { cacheKey: one.folder, sizeBytes: described.sizeBytes }]);

  for (const key of ["tenant 2", one.folder]) await runtime.removeBuildCache(key);
  await runtime.removeBuiltImage(built[1].image);
  const moved = await one.build({ push: built[0].image.replace(/app@.*/, "moved") });
  expect(moved).toMatchObject({ cached: true, digest: built[0].digest });
  for (const { image } of [built[0], moved]) await runtime.removeBuiltImage(image);
  expect(["blobs", "work", "images", "caches"].flatMap((name) => readdirSync(join(store, name)))).toEqual([]);
  for (const call of [runtime.removeBuiltImage(moved.image), runtime.removeBuildCache("tenant 2")].map(rejectionOf)) expect(await call).toMatchObject({ code: "buildNotFound" });
});

test("`relay-sandbox build` shows the build and prints the image, and processes that race get the same one", async (context) => {
  const { project, cloud, creates, defaults, inside } = await buildSite(context);
  const { folder, edit } = project(`FROM BASE\nARG A B\nRUN --mount=type=secret,id=TOKEN echo $A $B $(wc -c </run/secrets/TOKEN) >/shown\n${stamp("made")}\n`);
  const args = ["build", "--url", cloud.backend.url, "--push", defaults.push, "--builder-image", BUILDER, "--build-arg", "A=a=1", "--build-arg", "B", "--secret", "TOKEN"];
  const cli = () => promisify(execFile)(process.execPath, [CLI, ...args], { cwd: folder, env: { ...process.env, MSB_API_KEY: cloud.backend.apiKey, B: "b", TOKEN: "123" } });
  const racers = await Promise.all([cli(), cli(), cli()]);
  expect([new Set(racers.map(({ stdout }) => stdout)).size, (await creates()).length]).toEqual([1, 1]);
  expect(racers.map(({ stderr }) => stderr).join("")).toContain("STEP 3/4");
  expect(await inside({ image: racers[0].stdout.trim() }, "cat /shown")).toBe("a=1 b 3\n");

  edit("FROM BASE\nRUN exit 3\n");
  expect(await rejectionOf(cli())).toMatchObject({ code: 1, stdout: "", stderr: expect.stringMatching(/line 2 of the Dockerfile, with exit code 3\n$/) });
});

test.for(["an abort", "a callback that throws", "closing the runtime", "a cut"])("%s ends a build, and leaves no sandbox and no files", async (how, context) => {
  const { project, cloud, runtime, store } = await buildSite(context);
  const [controller, thrown] = [new AbortController(), new Error("from the callback")];
  const [act, expected] = {
    "an abort": [() => controller.abort(), { name: "AbortError" }],
    "a callback that throws": [() => { throw thrown; }, thrown],
    "closing the runtime": [() => runtime.close(), { code: "runtimeClosed" }],
    "a cut": [() => cloud.cutConnections(), { code: "runtime" }],
  }[how];
  const onOutput = (text) => /^began/m.test(text) && act();
  expect(await rejectionOf(project("FROM BASE\nRUN echo began; sleep 600\n").build({ onOutput, signal: controller.signal }))).toMatchObject(expected);
  await runtime.close();
  expect(await cloud.sandboxes()).toEqual([]);
  await eventually(() => readdirSync(join(store, "work"))).toEqual([]);
});
