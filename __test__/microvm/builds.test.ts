// What only a real builder's disk and a real home can show. __test__/builds has the rest.

import { expect, onTestFinished, test, vi } from "vitest";
import { BUILDER, BUSYBOX } from "../../testbed/images.mjs";
import { allowInsecureRegistry, startRegistry } from "../../testbed/registry.mjs";
import { outputOf } from "../support/observe";
import { newRuntime, tempFolder } from "../support/sandboxes";
import { folderWith } from "../support/trees";

test("an image is built on the builder's disk with no network, loaded into the home, built upon, and removed", async () => {
  vi.stubEnv("XDG_STATE_HOME", tempFolder());
  const registry = await startRegistry({ images: [BUSYBOX] });
  onTestFinished(registry.close);
  allowInsecureRegistry(process.env.MSB_HOME, registry.host);
  const runtime = newRuntime({ network: "none" });
  const Dockerfile = `FROM ${registry.reference(BUSYBOX)}\nRUN ls /sys/class/net >/seen; stat -f -c %b*%S / >/disk; rm /bin/vi\nUSER agent\nWORKDIR /workspace\n`;
  const options = { context: folderWith({ Dockerfile }), builderImage: BUILDER, memoryMiB: 768 };
  const built = await runtime.buildImage(options);
  expect(await runtime.buildImage(options)).toEqual({ ...built, cached: true });

  const handle = await runtime.launch({ image: built.image });
  const shown = await outputOf({ runtime, handle }, "id -un; grep -c eth /seen; echo $(($(cat /disk) >> 30)); test ! -e /bin/vi");
  expect(shown).toMatch(/^agent\n0\n3\d\n$/);
  expect(await outputOf({ runtime, handle }, "pwd; stat -c %U .")).toBe("/workspace\nagent\n");
  await expect(runtime.removeBuiltImage(built.image)).rejects.toMatchObject({ code: "imageInUse" });
  await runtime.destroy(handle);

  const onTop = `FROM ${built.image}\nRUN <<END\n#!/bin/sh\nid -un >made-by\nEND\n`;
  const pushed = await runtime.buildImage({ ...options, context: folderWith({ Dockerfile: onTop }), push: `${registry.host}/team/app:1` });
  const second = await runtime.launch({ image: pushed.image });
  expect([await outputOf({ runtime, handle: second }, "cat /workspace/made-by"), registry.paths.has("/v2/team/app/manifests/1")]).toEqual(["agent\n", true]);
  await runtime.destroy(second);
  for (const { image } of [built, pushed]) await runtime.removeBuiltImage(image);
  expect(await runtime.listBuiltImages()).toEqual([]);
}, 900_000);
