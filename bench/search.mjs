// `grep` beside ripgrep, in one guest.

import assert from "node:assert/strict";
import { DEBIAN } from "../testbed/images.mjs";
import { ensureDebianPackages } from "../testbed/setup.mjs";
import { cloud, collect, runtime } from "./measuring.mjs";
import { npmTree } from "./npm-tree.mjs";
import { median, rounded } from "./stats.mjs";
import { ROUNDS, timed } from "./work.mjs";

const SEARCHES = [
  { pattern: "createRequire", regex: false },
  { pattern: String.raw`class \w+Error extends`, regex: true },
];

/** @returns {Promise<import("./measuring.mjs").Row>} */
export async function grep() {
  ensureDebianPackages(["ripgrep"]);
  // A round trip would hide a difference.
  await cloud.setRtt(0);
  const handle = await runtime.launch({ image: DEBIAN });
  await runtime.uploadFile(handle, "/usr/bin/rg", "/usr/local/bin/rg");
  await runtime.uploadDirectory(handle, npmTree(), "/srv/tree");
  const workspace = runtime.workspace(handle, { cwd: "/srv/tree" });
  const results = [];
  for (const { pattern, regex } of SEARCHES) {
    const count = (await workspace.grep(pattern, { regex })).matches.length;
    const ripgrep = () => runtime.exec(handle, `rg -n ${regex ? "" : "-F"} '${pattern}'`, { cwd: "/srv/tree" });
    const pairs = await collect(ROUNDS, async () => [
      await timed(() => workspace.grep(pattern, { regex })),
      await timed(ripgrep, ({ output }) => assert.equal(output.split("\n").length - 1, count)),
    ]);
    results.push([0, 1].map((side) => median(pairs.map((pair) => pair[side]))));
  }
  await runtime.destroy(handle);
  return {
    title: "`grep` of an npm tree beside `rg`, with no delay: a literal, and a regular expression",
    result: results.map(([ours, theirs]) => `${rounded(ours)} ms against ${rounded(theirs)} ms: ${rounded(ours / theirs)}×`).join("; "),
    target: "1.5× at most",
    isMet: results.every(([ours, theirs]) => ours <= 1.5 * theirs),
  };
}
