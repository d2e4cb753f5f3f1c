// node scripts/publish.mjs TARBALL... [-- NPM_FLAG...]
//
// Publishes the tarballs in order. A version that the registry has is skipped, so a publish that
// stopped halfway can be run again.

import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { npm, published } from "./bootstrap.mjs";

const words = process.argv.slice(2);
const end = words.includes("--") ? words.indexOf("--") : words.length;

for (const tarball of words.slice(0, end).map((path) => resolve(path))) {
  const { name, version } = JSON.parse(execFileSync("tar", ["-xzOf", tarball, "package/package.json"], { encoding: "utf8" }));
  if (published(name, version)) console.log(`${name}@${version} is published already`);
  else console.log(npm(["publish", tarball, ...words.slice(end + 1)]).trim());
}
