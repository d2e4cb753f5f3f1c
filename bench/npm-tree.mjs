// A real npm tree: this project's own development packages, and the npm that comes with Node. Files over
// 1 MiB are left out, since other rows measure those and they would treble the time on an emulated host.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { cpSync, existsSync, lstatSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { checkout } from "../testbed/setup.mjs";

const TOP = join(checkout, "target/bench/npm-tree");
const EDITED = ["typescript/README.md", "ws/lib/websocket.js", "vitest/package.json"];

const isKept = (/** @type {string} */ path) => !/^\.(vite|cache)/.test(basename(path)) && lstatSync(path).size <= 2 ** 20;

/** Makes it if need be. @returns {string} */
export function npmTree() {
  if (!existsSync(TOP)) {
    cpSync(join(checkout, "node_modules"), `${TOP}.new`, { recursive: true, verbatimSymlinks: true, filter: isKept });
    cpSync(join(process.execPath, "../../lib/node_modules/npm"), `${TOP}.new/npm`, { recursive: true, verbatimSymlinks: true });
    assert(countFiles(`${TOP}.new`) >= 5000);
    renameSync(`${TOP}.new`, TOP);
  }
  return TOP;
}

/** @param {string} top @returns {number} */
export const countFiles = (top) => readdirSync(top, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile()).length;

/** @returns {number} the size of the tree as one tar */
export const tarBytes = () => execFileSync("tar", ["-cf", "-", "-C", npmTree(), "."], { maxBuffer: 2 ** 30 }).length;

/** Each keeps its size, which is the hardest change to notice. */
export function editThree() {
  const mark = randomUUID();
  for (const path of EDITED.map((name) => join(npmTree(), name))) writeFileSync(path, readFileSync(path).fill(mark, 0, mark.length));
  return { paths: EDITED, mark };
}
