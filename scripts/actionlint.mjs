// node scripts/actionlint.mjs
//
// Checks the GitHub workflows. Without actionlint on PATH, it installs conda-forge's into the cache.

import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { cached } from "../testbed/cache.mjs";
import { isMain, toStderr } from "../testbed/setup.mjs";
import { root } from "./bootstrap.mjs";

const PACKAGE = "actionlint=1.7.12";

/** @param {string} program */
const isInstalled = (program) => spawnSync(program, ["--version"]).status === 0;

/** @returns {string} the program to run */
export function ensureActionlint() {
  if (isInstalled("actionlint")) return "actionlint";
  const folder = cached("actionlint", [PACKAGE], (staging) => {
    if (!isInstalled("micromamba")) throw new Error("Put actionlint on PATH, or micromamba, which can install it");
    const args = ["create", "--yes", "--quiet", "--prefix", join(staging, "env"), "--override-channels", "--channel", "conda-forge", PACKAGE];
    execFileSync("micromamba", args, toStderr);
  });
  return join(folder, "env/bin/actionlint");
}

if (isMain(import.meta.url)) process.exitCode = spawnSync(ensureActionlint(), { cwd: root, stdio: "inherit" }).status ?? 1;
