// node scripts/actionlint.mjs
//
// Checks the GitHub workflows. Without actionlint on PATH, it installs conda-forge's into the cache.

import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { ensureCondaPackage } from "../testbed/conda.mjs";
import { root } from "./bootstrap.mjs";

const isInstalled = spawnSync("actionlint", ["--version"]).status === 0;
const program = isInstalled ? "actionlint" : join(ensureCondaPackage("actionlint", "1.7.12"), "bin/actionlint");
process.exitCode = spawnSync(program, { cwd: root, stdio: "inherit" }).status ?? 1;
