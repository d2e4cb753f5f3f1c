// Finds the addon and `msb`. Nothing here runs before a runtime's first call.

import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";
import type { Addon } from "./addon";
import type { Msb } from "./generated";
import { ADDON_FILE, PLATFORM } from "./platform.mjs";
import { messageOf } from "../api/errors";

/** Set by the build. */
declare const PACKAGE_VERSION: string;
declare const MSB_VERSION: string;
declare const PLATFORMS: string;

const addonPackage = `@agent-relay/microsandbox-${PLATFORM}`;

/** An ES module bundle has no `__filename`, and is then most likely the program itself. */
const ownFile = typeof __filename === "string" ? __filename : resolve(process.argv[1] ?? "index.js");
/** A `require` that bundlers leave alone. */
const ownRequire = createRequire(ownFile);

export function loadAddon(): Addon {
  const override = process.env.MICROSANDBOX_ADDON_PATH;
  // Beside this file in a bundle or an install from git, and one folder up in a checkout.
  const built = [".", ".."].map((folder) => join(dirname(ownFile), folder, ADDON_FILE)).filter((path) => existsSync(path));
  const failures: Array<{ source: string; error: unknown }> = [];
  for (const source of override ? [resolve(override)] : [...built, addonPackage]) {
    try {
      const addon = ownRequire(source === addonPackage ? findInPackage(source, ADDON_FILE, PACKAGE_VERSION) : source) as Addon;
      checkVersion(addon.VERSION, PACKAGE_VERSION);
      return addon;
    } catch (error) {
      failures.push({ source, error });
    }
  }
  const tried = failures.map(({ source, error }) => `\n  ${source}: ${messageOf(error).split("\n")[0]}`).join("");
  const fix = override ? `Unset MICROSANDBOX_ADDON_PATH, or point it at the addon of ${addonPackage}@${PACKAGE_VERSION}` : installAdvice();
  const message = `@agent-relay/microsandbox could not load its native addon for ${PLATFORM}. ${fix}. Tried:${tried}`;
  throw Object.assign(new Error(message, { cause: failures[0]?.error }), { code: "addonUnavailable" });
}

function installAdvice(): string {
  if (PLATFORMS.split(", ").includes(PLATFORM)) return `Run \`npm install ${addonPackage}@${PACKAGE_VERSION}\``;
  return `There is no ${addonPackage}, so run on one of ${PLATFORMS}`;
}

export function locateMsb(): Msb {
  const msbPackage = `@superradcompany/microsandbox-${PLATFORM}`;
  const installCommand = `npm install ${msbPackage}@${MSB_VERSION}`;
  try {
    const path = findInPackage(msbPackage, process.platform === "win32" ? "bin/msb.exe" : "bin/msb", MSB_VERSION);
    return { path, installCommand };
  } catch {
    // The core looks for an installed `msb`, and says what to do if there is none.
    return { installCommand };
  }
}

/**
 * Node remembers a manifest that it has read or missed, and cannot unload an addon. So the manifest
 * is read directly and first, and a later call sees a package that has been installed since.
 */
function findInPackage(name: string, file: string, version: string): string {
  const manifest = ownRequire.resolve(`${name}/package.json`);
  checkVersion(JSON.parse(readFileSync(manifest, "utf8")).version, version);
  return join(dirname(manifest), file);
}

function checkVersion(found: unknown, needed: string): void {
  if (found !== needed) throw new Error(`it is version ${String(found)}, and ${needed} is needed`);
}
