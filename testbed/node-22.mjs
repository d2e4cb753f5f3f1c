import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { cacheRoot } from "./cache.mjs";
import { toStderr } from "./setup.mjs";

/** @returns {string} the path of a Node 22 or later: this one, or else conda-forge's */
export function ensureNode22() {
  if (Number.parseInt(process.versions.node) >= 22) return process.execPath;
  const prefix = join(cacheRoot, "node-22");
  const node = join(prefix, "bin/node");
  try {
    if (!existsSync(node)) execFileSync("micromamba", ["create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", "nodejs=22"], toStderr);
  } catch (cause) {
    throw new Error("These tests need Node 22. Run them with it, or install micromamba, which gets it from conda-forge", { cause });
  }
  return node;
}
