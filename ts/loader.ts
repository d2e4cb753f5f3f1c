// Finds the addon and `msb`. Nothing here runs before a runtime's first call.

import type { Addon, MsbLocation } from "./addon";
import { messageOf } from "./errors";

/** Set by the build. */
declare const PACKAGE_VERSION: string;
declare const MSB_VERSION: string;

function platform(): string {
  const abi: Partial<Record<NodeJS.Platform, string>> = { linux: "-gnu", win32: "-msvc" };
  return `${process.platform}-${process.arch}${abi[process.platform] ?? ""}`;
}

/** A `require` that bundlers leave alone. */
function ownRequire(): NodeJS.Require {
  return (require("node:module") as typeof import("node:module")).createRequire(__filename);
}

export function loadAddon(): Addon {
  const platformPackage = `@agent-relay/microsandbox-${platform()}`;
  const override = process.env.MICROSANDBOX_ADDON_PATH;
  const candidates = override ? [override] : [`../microsandbox.${platform()}.node`, platformPackage];
  const attempts: string[] = [];
  let cause: unknown;
  for (const candidate of candidates) {
    try {
      const addon = ownRequire()(candidate) as Addon;
      if (addon.VERSION === PACKAGE_VERSION) return addon;
      throw new Error(`it is version ${addon.VERSION}, and ${PACKAGE_VERSION} is needed`);
    } catch (error) {
      cause = error;
      attempts.push(`\n  ${candidate}: ${messageOf(error).split("\n")[0]}`);
    }
  }
  throw new Error(
    `@agent-relay/microsandbox could not load its native addon for ${platform()}. ` +
      `Run \`npm install ${platformPackage}@${PACKAGE_VERSION}\`. Tried:${attempts.join("")}`,
    { cause },
  );
}

export function locateMsb(): MsbLocation {
  const msbPackage = `@superradcompany/microsandbox-${platform()}`;
  const installCommand = `npm install ${msbPackage}@${MSB_VERSION}`;
  try {
    const manifest = ownRequire().resolve(`${msbPackage}/package.json`);
    const { version } = ownRequire()(manifest) as { version: string };
    if (version !== MSB_VERSION) return { installCommand };
    const { dirname, join } = require("node:path") as typeof import("node:path");
    return { path: join(dirname(manifest), "bin", process.platform === "win32" ? "msb.exe" : "msb"), installCommand };
  } catch {
    // The core looks for an installed `msb`, and says what to do if there is none.
    return { installCommand };
  }
}
