// The licences of everything that is linked into this platform's addon.

import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { root } from "./bootstrap.mjs";

/** @typedef {{ name: string, version: string, source: string | null, license: string | null, authors: string[], manifest_path: string }} Crate */

const LICENSE_FILE = /^(licen[cs]e|unlicense|copying|copyright|notice)(?!.*\.(rs|c|h|py|sh)$)/i;

/** For crates that are published without a licence file. @type {Record<string, string>} */
const STANDARD_TEXTS = {
  "Apache-2.0": "LICENSE",
  MIT: "scripts/licenses/MIT.txt",
  "BSD-3-Clause": "scripts/licenses/BSD-3-Clause.txt",
};

const PREAMBLE = `The addon contains these Rust crates, and the C libraries that they carry. Each crate's source is
published under its name and version. It also contains the Rust standard library (Apache-2.0 OR MIT,
The Rust Project Contributors) and SQLite, which is in the public domain.

The addon also carries two static programs for sandboxes, whose crates are listed too. In a published
package their C library is musl (MIT, Rich Felker and contributors). A build without Rust's musl targets
links the GNU C Library in its place (LGPL-2.1-or-later), whose terms apply to anyone who passes it on.`;

/** @param {string[]} args */
const cargo = (...args) =>
  execFileSync("cargo", [...args, "--locked"], { cwd: root, encoding: "utf8", maxBuffer: 1 << 28, stdio: ["ignore", "pipe", "inherit"] });

/** @param {string} manifest @param {string} target @returns {Crate[]} */
function linkedCrates(manifest, target) {
  // The metadata alone also lists dependencies that no enabled feature needs.
  const tree = cargo("tree", `--manifest-path=${manifest}`, `--target=${target}`, "--edges=normal,no-proc-macro", "--prefix=none", "--color=never");
  const linked = new Set(tree.split(/\r?\n/).map((line) => line.split(" ", 2).join(" ")));
  /** @type {Crate[]} */
  const crates = JSON.parse(cargo("metadata", "--format-version=1", `--manifest-path=${manifest}`, `--filter-platform=${target}`)).packages;
  return crates.filter((crate) => crate.source !== null && linked.has(`${crate.name} v${crate.version}`));
}

/**
 * A crate's licence files at any depth, since a vendored library has its own.
 * @param {Crate} crate
 * @returns {{ label: string, path: string }[]}
 */
function licenseFiles(crate) {
  const folder = dirname(crate.manifest_path);
  const found = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((file) => LICENSE_FILE.test(basename(file)) && statSync(join(folder, file)).isFile())
    .toSorted()
    .map((file) => ({ label: file, path: join(folder, file) }));
  if (found.some(({ label }) => label === basename(label))) return found;

  const standard = (crate.license ?? "").split(" AND ").map((choices) => {
    const id = choices.split(/[\s()/]+/).find((choice) => choice in STANDARD_TEXTS);
    if (!id) throw new Error(`The crate ${crate.name} has no licence file, and scripts/licenses/ has no text for "${choices}"`);
    return { label: `${id}, by ${crate.authors.join(", ") || `the authors of ${crate.name}`}`, path: join(root, STANDARD_TEXTS[id]) };
  });
  return [...standard, ...found];
}

/** @returns {string} a list of the crates, then each distinct text under the crates that use it */
export function thirdPartyLicenses() {
  const linked = [...linkedCrates("Cargo.toml", "host-tuple"), ...["helper", "tools"].flatMap((name) => linkedCrates(`guest/${name}/Cargo.toml`, "x86_64-unknown-linux-musl"))];
  const crates = [...new Map(linked.map((crate) => [crate.manifest_path, crate])).values()];
  /** @type {Map<string, string[]>} */
  const usersByText = new Map();
  for (const crate of crates) {
    for (const { label, path } of licenseFiles(crate)) {
      const text = readFileSync(path, "utf8").replaceAll("\r\n", "\n").trimEnd();
      usersByText.set(text, [...(usersByText.get(text) ?? []), `${crate.name} ${crate.version}: ${label}`]);
    }
  }
  const list = crates.map(({ name, version, license }) => `${name} ${version}: ${license ?? "see its licence file"}`).join("\n");
  const rule = "=".repeat(100);
  const texts = [...usersByText].map(([text, users]) => `${rule}\n${users.join("\n")}\n${rule}\n\n${text}`);
  return `${[PREAMBLE, list, ...texts].join("\n\n")}\n`;
}
