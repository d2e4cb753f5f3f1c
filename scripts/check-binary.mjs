// What a Linux addon may ask of the machine that loads it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

const SYSTEM_LIBRARY = /^(lib(c|m|dl|rt|util|pthread|gcc_s)|ld-linux-[\w-]+)\.so\.\d$/;

/** @param {string} a @param {string} b */
const compareVersions = (a, b) => a.localeCompare(b, "en", { numeric: true });

/**
 * @param {string} addon
 * @param {string} [maxGlibc]
 * @returns {string} the oldest glibc that can load it
 */
export function checkLinuxAddon(addon, maxGlibc) {
  const read = (/** @type {string} */ tool, /** @type {string} */ flags) => execFileSync(tool, [flags, addon], { encoding: "utf8" });

  // A symbol with no version comes from no library: the link takes libcap-ng from an empty archive.
  const unversioned = [...read("nm", "-Du").matchAll(/^\s*U ([^@\s]+)$/gm)].map(([, name]) => name);
  assert.deepEqual(unversioned, [], "the addon needs symbols that no system library has");

  const libraries = [...read("readelf", "-d").matchAll(/\(NEEDED\).*\[(.+)\]/g)].map(([, name]) => name);
  assert.ok(libraries.includes("libc.so.6"), "readelf listed no libc");
  assert.deepEqual(libraries.filter((name) => !SYSTEM_LIBRARY.test(name)), [], "the addon needs libraries that a system may lack");

  const versions = [...read("readelf", "-V").matchAll(/Name: GLIBC_([\d.]+)/g)].map(([, version]) => version);
  const needed = versions.toSorted(compareVersions).at(-1);
  assert.ok(needed, "readelf listed no glibc version");
  if (maxGlibc) assert.ok(compareVersions(needed, maxGlibc) <= 0, `the addon needs glibc ${needed}, which is newer than ${maxGlibc}`);
  return needed;
}
