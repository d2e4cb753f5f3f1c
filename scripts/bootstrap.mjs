// What a fresh clone needs before any other script can run. It imports nothing but Node.

import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("..", import.meta.url));

/**
 * @param {string[]} parts of the file's path
 * @returns {any}
 */
export const readJson = (...parts) => JSON.parse(readFileSync(join(...parts), "utf8"));

/**
 * Runs npm and gives its stdout. On Windows npm is a batch file, which only a shell can start.
 * @param {string[]} args
 * @param {import("node:child_process").ExecFileSyncOptions} [options]
 * @returns {string}
 */
export function npm(args, options = {}) {
  const shell = process.platform === "win32";
  const words = [...args, "--no-audit", "--no-fund"].map((word) => (shell ? `"${word}"` : word));
  return execFileSync("npm", words, { cwd: root, stdio: ["ignore", "pipe", "inherit"], ...options, shell, encoding: "utf8" });
}

/**
 * Runs `npm ci` if a package of the lock file is missing or has another version. It builds nothing.
 * @returns {void}
 */
export function ensureNodeModules() {
  /** @type {[string, { version: string, optional?: boolean }][]} */
  const locked = Object.entries(readJson(root, "package-lock.json").packages);
  const isCurrent = locked.every(([folder, { version, optional }]) => {
    if (folder === "") return true;
    return existsSync(join(root, folder, "package.json")) ? readJson(root, folder, "package.json").version === version : optional;
  });
  if (!isCurrent) npm(["ci", "--include=dev", "--ignore-scripts", "--loglevel=error"], { stdio: ["ignore", 2, 2] });
}

/**
 * @param {string} name
 * @param {string} version
 * @returns {{ integrity?: string } | undefined} nothing if the registry says that it lacks the version
 */
export function published(name, version) {
  try {
    return JSON.parse(npm(["view", `${name}@${version}`, "dist", "--json", "--prefer-online"], { stdio: "pipe" }) || "null") ?? undefined;
  } catch (error) {
    if (JSON.parse(/** @type {{ stdout?: string }} */ (error).stdout || "{}").error?.code === "E404") return undefined;
    throw error;
  }
}
