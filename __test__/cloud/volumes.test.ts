// The service removes a volume whoever has it, so the check is ours.

import { expect, test } from "vitest";
import { privateCloud } from "../support/private-cloud";

test("a volume is removed only once no sandbox that is up may have it", async (context) => {
  const { cloud, runtime, another } = await privateCloud(context);
  const holder = await runtime.launch({ mounts: [{ guestPath: "/data", volume: "data" }] });
  // These fill the listing's first page.
  const [bystander] = await cloud.seed(120);
  const expectRefusal = async (words) => {
    await expect(another().removeVolume("data")).rejects.toMatchObject({ code: "invalidConfig", message: expect.stringContaining(words) });
    expect(await runtime.listVolumes()).toHaveLength(1);
  };
  await expectRefusal(`is attached to active sandbox "${holder.id}"`);

  await runtime.stop(holder);
  await cloud.show(bystander, { spec: {} });
  await expectRefusal(`"${bystander}", whose mounts the service does not show`);
  await cloud.show(bystander, { spec: {}, status: "stopped" });
  await runtime.removeVolume("data");
  expect(await runtime.listVolumes()).toEqual([]);
});
