// The tools of local/builder:1: conda-forge's Buildah, and the libraries that it needs.
import { execFileSync } from "node:child_process";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { ensureCondaPackage } from "./conda.mjs";

/**
 * @param {string} root
 * @returns {void}
 */
export function addBuildah(root) {
  const prefix = ensureCondaPackage("buildah", "1.43");
  const buildah = join(prefix, "bin/buildah");
  for (const path of [buildah, ...(execFileSync("ldd", [buildah], { encoding: "utf8" }).match(/\/\S+/g) ?? [])]) {
    const target = join(root, path.replace(prefix, ""));
    cpSync(path, target, { dereference: true });
    if (path.startsWith(prefix)) execFileSync("strip", ["--strip-debug", target]);
  }
}
