// A real npm tree: this project's own tools, and the npm that comes with Node. Files over
// 1 MiB are left out, since other rows measure those and they would treble the time on an emulated host.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { cpSync, existsSync, lstatSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { checkout } from "../testbed/setup.mjs";

const TOP = join(checkout, "target/bench/npm-tree");
export const EDITED = ["typescript/README.md", "ws/lib/websocket.js", "vitest/package.json"];

const isKept = (/** @type {string} */ path) => !/^\.(vite|cache)/.test(basename(path)) && lstatSync(path).size <= 2 ** 20;

/** With what they depend on. The agent frameworks would make the tree six times the size. @returns {Set<string>} */
function packagesOfTools() {
  const { packages } = JSON.parse(readFileSync(join(checkout, "package-lock.json"), "utf8"));
  const names = new Set(Object.keys(packages[""].devDependencies).filter((name) => !/^(ai|zod|deepagents|langchain|@langchain.*|@anthropic-ai.*|@mastra.*|@openai.*|@modelcontextprotocol.*|@xterm.*)$/.test(name)));
  for (const name of names) {
    for (const [path, { dependencies = {} }] of Object.entries(packages)) {
      if (`${path}/`.startsWith(`node_modules/${name}/`)) for (const other of Object.keys(dependencies)) if (packages[`node_modules/${other}`]) names.add(other);
    }
  }
  return names;
}

/** Makes it if need be. @returns {string} */
export function npmTree() {
  if (!existsSync(TOP)) {
    for (const name of packagesOfTools()) cpSync(join(checkout, "node_modules", name), `${TOP}.new/${name}`, { recursive: true, verbatimSymlinks: true, filter: isKept });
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

/** @type {Buffer | undefined} */
let text;

/** The tree's scripts, declarations and docs, end to end. @param {number} bytes @returns {Buffer} */
export function sourceText(bytes) {
  const isSource = (/** @type {import("node:fs").Dirent} */ entry) => entry.isFile() && /\.([cm]?[jt]s|json|md|py)$/.test(entry.name);
  text ??= Buffer.concat(readdirSync(npmTree(), { recursive: true, withFileTypes: true }).filter(isSource).map((entry) => readFileSync(join(entry.parentPath, entry.name))));
  return Buffer.alloc(bytes, text);
}
