// npm run demo [-- [REPOSITORY] [--patch FILE] [--test COMMAND] [--image NAME]]
//
// Sets up a fresh clone, then runs examples/coding-job where microVMs boot.

import { spawnSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { OUT } from "../testbed/emulated-host/index.mjs";
import { DEBIAN, IMAGES } from "../testbed/images.mjs";
import { runWithMicroVms } from "../testbed/microvm.mjs";
import { hasHardwareVirtualization } from "../testbed/setup.mjs";
import { root } from "./bootstrap.mjs";

/** @returns {Promise<number>} the exit status */
async function demo() {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { image: { type: "string" }, patch: { type: "string" }, test: { type: "string" } },
  });
  const hasDebian = process.platform === "linux" || process.env.TESTBED_IMAGE_DIR;
  const { image = hasDebian ? DEBIAN : "busybox", ...jobOptions } = values;
  if (image === "") throw new Error("--image needs an image's name");
  const jobArgs = [...Object.entries(jobOptions).map(([name, value]) => `--${name}=${value}`), ...positionals];

  console.log("Building the debug addon. The first build takes some minutes");
  const build = spawnSync(process.execPath, [join(root, "scripts/build.mjs"), "--debug"], { stdio: "inherit" });
  if (build.status !== 0) return build.status ?? 1;

  const isEmulated = !hasHardwareVirtualization();
  if (isEmulated) console.log("This machine has no hardware virtualization, so the job runs in an emulated host");
  const isBuiltHere = IMAGES.includes(image);
  const host = { images: isBuiltHere ? [image] : [], network: !isBuiltHere };
  // Another image need not have git and pytest, unless a job was named for it.
  if (image !== DEBIAN && jobArgs.length === 0) {
    return runWithMicroVms([process.execPath, join(root, "examples/any-image/job.mjs"), image], host);
  }

  const outDir = join(root, "target/demo");
  rmSync(outDir, { recursive: true, force: true });
  const job = [process.execPath, join(root, "examples/coding-job/main.mjs"), "--out", isEmulated ? OUT : outDir, ...jobArgs];
  // npm has left the folder from which the paths were typed.
  const status = await runWithMicroVms(job, { ...host, outDir, cwd: process.env.INIT_CWD, env: { SANDBOX_IMAGE: image } });
  if (existsSync(join(outDir, "changes.diff"))) console.log(`The results are in ${outDir}`);
  return status;
}

process.exitCode = await demo().catch((error) => {
  console.error(error.message);
  return 1;
});
