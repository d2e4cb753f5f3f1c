// Names that depend on the platform. The folders of npm/ are the list of platforms.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { root } from "./bootstrap.mjs";

export const PLATFORMS = readdirSync(join(root, "npm"), { withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .map((entry) => entry.name);

/** @type {Partial<Record<NodeJS.Platform, string>>} */
const ABI = { linux: "-gnu", win32: "-msvc" };

export const PLATFORM = `${process.platform}-${process.arch}${ABI[process.platform] ?? ""}`;
export const ADDON_FILE = `microsandbox.${PLATFORM}.node`;
