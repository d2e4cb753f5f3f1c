// A guest script as it is sent, with the files that it names put in, as script.rs beside them does.

import { readFileSync } from "node:fs";

/** @param {string} file below src/provider/injected/shell/scripts @returns {string} */
export function guestScript(file) {
  return readFileSync(new URL(`../src/provider/injected/shell/scripts/${file}`, import.meta.url), "utf8")
    .replace(/^\. \.\/(\S+)\n/gm, (_, part) => guestScript(part))
    .replace(/\$\(cat \.\/(\S+\.sh)\)/g, (_, part) => `'${guestScript(part).replaceAll("'", "'\\''")}'`);
}
