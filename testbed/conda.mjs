// Programs from conda-forge.
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cacheRoot } from "./cache.mjs";
import { toStderr } from "./setup.mjs";

/**
 * @param {string} name
 * @param {string} version
 * @returns {string} the folder that has its `bin`
 */
export function ensureCondaPackage(name, version) {
  const prefix = join(cacheRoot, `${name}-${version}`);
  const done = join(prefix, "installed");
  if (existsSync(done)) return prefix;
  try {
    execFileSync("micromamba", ["create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", `${name}=${version}`], toStderr);
  } catch (cause) {
    throw new Error(`This needs ${name} ${version}. Install micromamba, which gets it from conda-forge`, { cause });
  }
  writeFileSync(done, "");
  return prefix;
}

/** @returns {string} the path of a Node 22 or later: this one, or else conda-forge's */
export function ensureNode22() {
  return Number.parseInt(process.versions.node) >= 22 ? process.execPath : join(ensureCondaPackage("nodejs", "22"), "bin/node");
}
