// Type-checks every code block in the README and in the pages for users, and follows every link.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import ts from "typescript";

const root = fileURLToPath(new URL("../..", import.meta.url));
const pages = ["README.md", "examples/README.md", ...readdirSync(join(root, "docs"), { recursive: true }).filter((name) => name.endsWith(".md")).map((name) => `docs/${name}`)];
/** Their blocks are pieces of the source, or use the untyped testbed. */
const INTERNALS = ["docs/architecture.md", "docs/testbed.md"];
const read = (path) => readFileSync(resolve(root, path), "utf8");

/** What a block may use without making it. */
const GIVEN = `
  import type * as ours from "@agent-relay/microsandbox";
  declare global {
    const MicrosandboxRuntime: typeof ours.MicrosandboxRuntime;
    const runtime: ours.MicrosandboxRuntime, handle: ours.RuntimeHandle, pool: ours.SandboxPool, run: ours.DurableRun;
    const apiKey: string, username: string, password: string, saved: string, model: import("ai").LanguageModel;
  }`;

// Each block is a module whose lines have the numbers that they have in its page.
const files = new Map([[join(root, "docs/given.mts"), GIVEN]]);
for (const page of pages.filter((name) => !INTERNALS.includes(name))) {
  // The tutorial's blocks are one program, so what lies between them becomes empty lines.
  const text = read(page).replace(/^```\n(?:(?!```)[^])*^```js$/gm, (between) => (page.endsWith("tutorial.md") ? between.replace(/.+/g, "") : between));
  for (const { 1: code, index } of text.matchAll(/^```(?:js|ts)\n([^]*?)^```/gm)) {
    files.set(join(root, `${page}.${index}.mts`), `${"\n".repeat(text.slice(0, index).split("\n").length)}${code}export {};`);
  }
}
const options = { strict: true, noEmit: true, skipLibCheck: true, target: ts.ScriptTarget.ES2022, module: ts.ModuleKind.NodeNext, lib: ["lib.es2023.d.ts"], types: ["node"] };
const host = ts.createCompilerHost(options);
host.readFile = (path) => files.get(resolve(path)) ?? ts.sys.readFile(path);
const problems = ts.getPreEmitDiagnostics(ts.createProgram([...files.keys()], options, host)).map((found) => ts.formatDiagnostic(found, host).replace(/\.\d+\.mts/, "").trimEnd());

const anchorsOf = (path) => [...read(path).matchAll(/^#+ (.*)/gm)].map(([, title]) => title.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-"));
for (const page of pages) {
  for (const [, file, anchor] of read(page).replace(/^```[^]*?^```|`[^`\n]*`/gm, "").matchAll(/\]\((?!https:)([^)#]*)(?:#([^)]*))?\)/g)) {
    const target = file ? resolve(root, dirname(page), file) : page;
    if (!existsSync(resolve(root, target)) || (anchor && !anchorsOf(target).includes(anchor))) problems.push(`${page}: the link ${file}#${anchor ?? ""} leads nowhere`);
  }
}

console.log(problems.join("\n") || `${files.size - 1} code blocks compile, and every link leads somewhere.`);
process.exitCode = problems.length > 0 ? 1 : 0;
