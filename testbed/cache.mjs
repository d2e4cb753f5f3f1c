import { createHash } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";

export const cacheRoot = resolve(
  process.env.TESTBED_CACHE ?? join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "agent-relay-testbed"),
);

/**
 * @param {string | Uint8Array} data
 * @returns {string}
 */
export const sha256 = (data) => createHash("sha256").update(data).digest("hex");

/**
 * The folder that `build` fills, built once for each recipe. It appears whole or not at all, so
 * processes may race for it.
 * @param {string} name
 * @param {(string | Uint8Array)[]} recipe everything that the result depends on
 * @param {(folder: string) => void} build
 * @returns {string}
 */
export function cached(name, recipe, build) {
  const folder = join(cacheRoot, `${name}-${sha256(recipe.map(sha256).join()).slice(0, 16)}`);
  if (existsSync(folder)) return folder;
  mkdirSync(cacheRoot, { recursive: true });
  const staging = mkdtempSync(`${folder}.`);
  try {
    build(staging);
    renameSync(staging, folder);
  } catch (error) {
    rmSync(staging, { recursive: true, force: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}
