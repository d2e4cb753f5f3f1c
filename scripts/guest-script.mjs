// A guest script as it is sent, with the files that it names put in, as src/guest/script.rs does.

import { readFileSync } from "node:fs";

/** @param {string} file below src/guest/scripts @returns {string} */
export function guestScript(file) {
  return readFileSync(new URL(`../src/guest/scripts/${file}`, import.meta.url), "utf8")
    .replace(/^\. \.\/(\S+)\n/gm, (_, part) => guestScript(part))
    .replace(/\$\(cat \.\/(\S+\.sh)\)/g, (_, part) => `'${guestScript(part).replaceAll("'", "'\\''")}'`);
}
