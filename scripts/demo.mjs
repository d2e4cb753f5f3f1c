// npm run demo
//
// Sets up a fresh clone, then follows the tutorial where microVMs boot.

import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { BUILDER, DEBIAN } from "../testbed/images.mjs";
import { runWithMicroVms } from "../testbed/microvm.mjs";
import { allowInsecureRegistry, startRegistry } from "../testbed/registry.mjs";
import { hasHardwareVirtualization } from "../testbed/setup.mjs";
import { root } from "./bootstrap.mjs";
import { buildingFrom, followTutorial } from "./tutorial.mjs";

/** Where the images come from: public registries, a build from the testbed's Debian, or that image as it is. */
const STORIES = { public: [], built: [BUILDER], unbuilt: [DEBIAN] };

/** @returns {keyof typeof STORIES} */
function chooseStory() {
  if (process.platform !== "linux") return "public";
  const hasBuildah = spawnSync("micromamba", ["--version"]).status === 0;
  return hasHardwareVirtualization() && hasBuildah ? "built" : "unbuilt";
}

/** @param {string} story */
async function tell(story) {
  // From within the checkout, the package can be imported by its name.
  const folder = join(root, "target/demo");
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  process.env.XDG_STATE_HOME = join(folder, "state");
  const registry = story === "built" ? await startRegistry({ images: [DEBIAN] }) : undefined;
  /** @type {[string | RegExp, string][]} */
  const changes = story === "unbuilt" ? [[/await runtime\.buildImage\(.*\);/, `{ image: "${DEBIAN}" };`]] : [];
  if (registry) {
    allowInsecureRegistry(String(process.env.MSB_HOME), registry.host);
    changes.push(...buildingFrom(registry.reference(DEBIAN), { builderImage: BUILDER }));
  }
  await followTutorial(folder, { changes, onLine: console.log }).finally(registry?.close);
  console.log("$ git -C project diff");
  execFileSync("git", ["--no-pager", "-C", join(folder, "project"), "diff"], { stdio: "inherit" });
}

/** @returns {Promise<number>} the exit status */
async function demo() {
  console.log("Building the debug addon. The first build takes some minutes");
  const build = spawnSync(process.execPath, [join(root, "scripts/build.mjs"), "--debug"], { stdio: "inherit" });
  if (build.status !== 0) return build.status ?? 1;

  const story = chooseStory();
  console.log("This follows docs/tutorial.md");
  if (!hasHardwareVirtualization()) console.log("This machine has no hardware virtualization, so the job runs in an emulated host");
  if (story === "unbuilt") console.log("A ready image stands in for the Dockerfile's, since a build here needs that and micromamba");
  return await runWithMicroVms([process.execPath, fileURLToPath(import.meta.url)], { images: STORIES[story], env: { DEMO_STORY: story } });
}

try {
  if (process.argv.length > 2) throw new Error("The demo takes no arguments");
  if (process.env.DEMO_STORY) await tell(process.env.DEMO_STORY);
  else process.exitCode = await demo();
} catch (error) {
  console.error(/** @type {Error} */ (error).message);
  process.exitCode = 1;
}
