// The guest's tools beside ripgrep and Node 22, on the same tree.

import { spawnSync } from "node:child_process";
import { chmodSync, symlinkSync } from "node:fs";
import * as nodeFs from "node:fs/promises";
import { join, relative } from "node:path";
import { expect, test } from "vitest";
import { tempFolder } from "../support/sandboxes";
import { folderWith, hostTree } from "../support/trees";
import { all, workspaceWith } from "../support/workspaces";

const FILES = {
  ".git/HEAD": "needle\n",
  ".gitignore": "build/\n*.log\n!kept.log\n",
  ".hidden/a.py": "needle\n",
  ".env": "needle\n",
  "a.py": "Needle\nneedle (a.b)\naxb\n",
  "app/[id]/(group)/page.tsx": "needle\n",
  "binary.dat": "needle\n\0",
  "build/out.py": "needle\n",
  "é.txt": "ÉTÉ needle\n",
  "kept.log": "needle",
  "latin.txt": Buffer.from("caf\xe9 needle\n", "latin1"),
  "run.log": "needle\n",
  "src/.ignore": "skipped.ts\n",
  "src/deep/v2.py": "\ufeffneedle\n",
  "src/dos.ts": "needle\r\nother\r\n",
  "src/skipped.ts": "needle\n",
  "utf16.txt": Buffer.from("\ufeffneedle\n", "utf16le"),
};

async function twins() {
  const top = folderWith(FILES);
  symlinkSync("a.py", join(top, "link.py"));
  symlinkSync("absent", join(top, "src/broken"));
  chmodSync(join(top, "a.py"), 0o750);
  const sandbox = await workspaceWith();
  await sandbox.runtime.uploadDirectory(sandbox.handle, top, sandbox.cwd, { owner: "agent" });
  return { ...sandbox, top };
}

test("grep finds what ripgrep finds", async () => {
  const { workspace, top, cwd } = await twins();
  const cases = [
    ["needle", {}, "-F"],
    ["(a.b)", {}, "-F"],
    ["été NEEDLE", { ignoreCase: true }, "-F -i"],
    ["^needle$|a.b", { regex: true }, "--crlf"],
    ["needle", { glob: "**/*.py" }, "-g **/*.py"],
    ["needle", { glob: ["*.{ts,tsx}", "!app"] }, "-g *.{ts,tsx} -g !app"],
    ["needle", { glob: "src/**/*.py" }, "-g src/**/*.py"],
    ["needle", { includeHidden: true }, "--hidden"],
    ["needle", { includeIgnored: true }, "--no-ignore"],
    ["needle", { includeBinary: true }, "--text"],
    ["needle", { path: "build" }, "build"],
  ];
  for (const [pattern, options, flags] of cases) {
    const { stdout } = spawnSync("rg", ["--no-config", "--sort=path", "-Hn", "-e", pattern, ...flags.split(" ")], { cwd: top, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });
    const { matches } = await workspace.grep(pattern, options);
    expect(matches.map(({ path, line, text }) => `${relative(cwd, path)}:${line}:${text}`), flags).toEqual(stdout.trimEnd().split(/\r?\n/));
  }
});

test("grep, like ripgrep, keeps the matches that come long before a NUL", async () => {
  const { workspace } = await workspaceWith({ "crash.log": `needle\n${"line\n".repeat(100_000)}\0` });
  expect((await workspace.grep("needle")).matches).toMatchObject([{ line: 1 }]);
});

test("glob finds what Node finds", async () => {
  const { fs, top } = await twins();
  const patterns = ["*", "**", "**/*.py", "**/*.{ts,tsx}", "src/**", "*/", "**/", ".*", "**/.*", "?.txt", "[a-c]*", "[!a-k]*", "[", "{src/deep,build}/*", "src/deep/v{1..3}.py", "./src/*.ts", "src/../a.py", "app/[[]id]/(group)/*", "a.py", "absent/*", ["*.py", "a.*"]];
  const cases = [...patterns.map((pattern) => [pattern, {}]), ["**/*.py", { exclude: ["src/**", "a.*"] }], ["**/*.py", { exclude: (path) => path === "src" }], ["../*.log", { cwd: "src" }]];
  for (const [pattern, options] of cases) {
    const theirs = await all(nodeFs.glob(pattern, { ...options, cwd: join(top, options.cwd ?? "") }));
    expect.soft((await all(fs.glob(pattern, options))).toSorted(), `${pattern}`).toEqual(theirs.toSorted());
  }
  const [entry] = await all(fs.glob("src/b*", { withFileTypes: true }));
  expect([entry.name, entry.parentPath, entry.isSymbolicLink()]).toEqual(["broken", "src", true]);
});

test("cp makes what Node makes, and refuses what Node refuses", async () => {
  const { runtime, handle, fs, top, cwd } = await twins();
  const recursive = true;
  const cases = [
    ["src", "out/plain", { recursive, verbatimSymlinks: true }],
    ["src", "out/filtered", { recursive, filter: async (path) => !/deep|broken/.test(path) }],
    ["link.py", "out/followed", { dereference: true }],
    ["a.py", "out/dated", { preserveTimestamps: true }],
    ["run.log", "out/followed", { force: false }],
    ["é.txt", "out/plain/dos.ts", {}],
    ["a.py", "run.log", { force: false, errorOnExist: true }],
    ["src", "out/flat", {}],
    ["src", "src/deep/inside", { recursive }],
    ["src", "a.py", { recursive }],
    ["a.py", "src", {}],
    ["a.py", "a.py", {}],
    ["absent", "out/absent", {}],
  ];
  const codeOf = (copying) => copying.then(() => "copied", ({ code }) => code);
  for (const [from, to, options] of cases) {
    expect.soft(await codeOf(fs.cp(from, to, options)), `${from} to ${to}`).toBe(await codeOf(nodeFs.cp(join(top, from), join(top, to), options)));
  }
  const ours = tempFolder();
  await runtime.downloadDirectory(handle, `${cwd}/out`, ours);
  expect(hostTree(ours)).toEqual(hostTree(join(top, "out")));
  expect((await fs.stat("out/dated")).mtimeMs).toBe((await fs.stat("a.py")).mtimeMs);
  await fs.cp("link.py", "out/link");
  expect(await fs.readlink("out/link")).toBe(`${cwd}/a.py`);
});
