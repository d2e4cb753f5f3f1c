// npm's `prepare` step, which builds the package when it is installed from git or from a folder.
// npm also runs it after installing the checkout's own dependencies, when there is nothing to do.

import { execFileSync } from "node:child_process";
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { root } from "./bootstrap.mjs";
import { ADDON_FILE } from "./platform.mjs";

const project = process.env.npm_config_local_prefix ?? root;
if (realpathSync(project) !== realpathSync(root)) {
  // dist/ is what npm copies into the project.
  const args = [join(root, "scripts/build.mjs"), "--out", join(root, "dist", ADDON_FILE)];
  execFileSync(process.execPath, args, { stdio: ["ignore", 2, 2] });
}
