// Runs the code in the docs as it stands there.

import { readFileSync } from "node:fs";

const AsyncFunction = (async () => {}).constructor;

/** A page's blocks of JavaScript, without their imports. */
export function blocksOf(page) {
  const text = readFileSync(new URL(`../../${page}`, import.meta.url), "utf8");
  return [...text.matchAll(/^```js\n([^]*?)^```/gm)].map(([, code]) => code.replace(/^import .*/gm, ""));
}

/** Gives what the code printed. */
export async function runCode(code, scope) {
  const printed = [];
  const print = (value) => printed.push(value);
  const all = { console: { log: print, error: print }, process: { stdout: { write: print } }, ...scope };
  await new AsyncFunction(...Object.keys(all), code)(...Object.values(all));
  return printed;
}

export const runBlock = (page, index, scope) => runCode(blocksOf(page)[index], scope);
