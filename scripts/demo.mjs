// npm run demo [-- --image NAME]
//
// Sets up a fresh clone, then runs examples/demo/job.mjs where microVMs boot.

import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { BUSYBOX, IMAGES } from "../testbed/images.mjs";
import { runWithMicroVms } from "../testbed/microvm.mjs";
import { hasHardwareVirtualization } from "../testbed/setup.mjs";
import { root } from "./bootstrap.mjs";

/** @returns {Promise<number>} the exit status */
async function demo() {
  const { values } = parseArgs({ options: { image: { type: "string" } } });
  const image = values.image ?? (process.platform === "linux" ? BUSYBOX : "busybox");
  if (image === "") throw new Error("--image needs an image's name");

  console.log("Building the debug addon. The first build takes some minutes");
  const build = spawnSync(process.execPath, [join(root, "scripts/build.mjs"), "--debug"], { stdio: "inherit" });
  if (build.status !== 0) return build.status ?? 1;

  if (!hasHardwareVirtualization()) console.log("This machine has no hardware virtualization, so the job runs in an emulated host");
  const isBuiltHere = IMAGES.includes(image);
  const job = [process.execPath, join(root, "examples/demo/job.mjs"), image];
  return runWithMicroVms(job, { images: isBuiltHere ? [image] : [], network: !isBuiltHere });
}

process.exitCode = await demo().catch((error) => {
  console.error(error.message);
  return 1;
});
