// Names that depend on the platform. The folders of npm/ are the list of platforms.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { root } from "./bootstrap.mjs";

export const PLATFORMS = readdirSync(join(root, "npm"), { withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .map((entry) => entry.name);

export { ADDON_FILE, PLATFORM } from "../ts/bridge/platform.mjs";
