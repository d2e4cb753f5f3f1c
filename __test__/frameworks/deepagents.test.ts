import { MicrosandboxBackend } from "@agent-relay/microsandbox/deepagents";
import { FilesystemBackend } from "deepagents";
import { tool } from "langchain";
import { expect, test } from "vitest";
import { z } from "zod";
import { having, playDeepagents as play } from "../support/agents";
import { DEBIAN, ownSandbox, sharedSandbox, unique } from "../support/sandboxes";
import { folderWith } from "../support/trees";
import { workspaceWith } from "../support/workspaces";

async function backendOf(options?) {
  const { runtime, handle } = await sharedSandbox(DEBIAN);
  return new MicrosandboxBackend(runtime, handle, options);
}

test("it answers as the framework's own backend does on the same folder", async () => {
  const files = { "a.py": "one\nneedle $$\nthree\n", "src/it's.ts": "needle\nneedle", "src/deep/b.tsx": "x", ".env": "hidden", "blank.txt": " \n", "empty.txt": "", "logo.png": Buffer.from([137, 0, 255]) };
  const [top, { runtime, handle, place }] = [folderWith(files), await workspaceWith(files)];
  const both = [[new FilesystemBackend({ rootDir: top }), top], [new MicrosandboxBackend(runtime, handle, place), place.cwd]];
  const calls = [
    ...[".", "src", "a.py", "absent"].map((path) => ["ls", path]),
    ...[[], [1, 1], [2, 9], [0, 0], [3]].map((page) => ["read", "a.py", ...page]),
    ...["blank.txt", "logo.png", "src", "absent"].map((path) => ["read", path]),
    ...["*", "**/*.{ts,tsx}", "/src/*", "**/*.py", "["].map((pattern) => ["glob", pattern]),
    ["glob", "*", "absent"],
    ...[["."], [".", "**/*.py"], ["src", null, 1], ["a.py"], ["absent"]].map((rest) => ["grep", "needle", ...rest]),
    ["write", "new/c.txt", "text"],
    ["write", "new/d.png", "iQD/"],
    ["write", "src", ""],
    ...[["a.py", "one", "$&"], ["a.py", "absent", ""], ["a.py", "", "x"], ["empty.txt", "", "filled"], ["src/it's.ts", "needle", "$$"], ["src/it's.ts", "needle", "$$", true]].map((args) => ["edit", ...args]),
    ...["a.py", "empty.txt", "src/it's.ts", "new/d.png"].map((path) => ["readRaw", path]),
    ...["new", "absent"].map((path) => ["delete", path]),
    ["glob", "**/*"],
  ];
  const ALIKE = { error: true, created_at: "time", modified_at: "time" };
  const comparable = (result, folder) => JSON.stringify(result, (key, value) => (value && ALIKE[key]) || (value?.type === "Buffer" ? { ...value.data } : value)).replaceAll(folder, "");
  for (const [name, ...args] of calls) {
    const [theirs, ours] = await Promise.all(both.map(async ([backend, folder]) => JSON.parse(comparable(await backend[name](...args), folder))));
    // ripgrep gives its files in any order.
    theirs.matches?.sort((one, other) => one.path.localeCompare(other.path));
    expect.soft(ours, JSON.stringify([name, ...args])).toEqual(theirs);
  }
});

test("an agent keeps both edits of a turn, can read long results, and mends a folder that it removed", async () => {
  const { runtime, handle, place, cwd, fs } = await workspaceWith({ a: "one two" }, { image: DEBIAN });
  const edit = (old_string, new_string) => ["edit_file", { file_path: `${cwd}/a`, old_string, new_string }];
  const backend = new MicrosandboxBackend(runtime, handle, place);
  const tools = [tool(() => "line\n".repeat(50_000), { name: "fetch", description: "", schema: z.object({}) })];
  const turns = [[edit("one", "1"), edit("two", "2")], ["glob", { pattern: `${cwd}/a*` }], ["execute", { command: "seq 100000" }], ["fetch", {}], ["execute", { command: "cat /large_tool_results/* | wc -l" }]];
  expect(await play(backend, turns, { tools })).toEqual(having(["replaced", "replaced", `${cwd}/a`, /^1\n2\n.*whole output is in.*\n100000\n/s, "/large_tool_results/", "50000"]));
  expect(await fs.readFile("a", "utf8")).toBe("1 2");
  const commands = [`rm -r ${cwd}`, "ls", `mkdir ${cwd}`, "pwd"].map((command) => ["execute", { command }]);
  expect(await play(backend, commands)).toEqual(having(["code 0", "does not exist", "code 0", new RegExp(`^${cwd}\n`)]));
});

test("a missing file, a folder and a denied path give the framework's error values, and spoil no other file", async () => {
  const [backend, name, data] = [await backendOf({ cwd: "/tmp" }), unique(), new Uint8Array([0, 255])];
  const uploads = await backend.uploadFiles(["/etc/motd", "/tmp", "/etc/passwd/a", "a\0b", name].map((path) => [path, data]));
  expect(uploads.map(({ error }) => error)).toEqual(["permission_denied", "is_directory", "invalid_path", "invalid_path", null]);
  const downloads = await backend.downloadFiles(["/absent", "/tmp", "/etc/shadow", `/tmp/${name}`]);
  expect(downloads.map(({ content, error }) => error ?? [...content])).toEqual(["file_not_found", "is_directory", "permission_denied", [0, 255]]);

  const cases = [
    ["read_file", { file_path: "/absent" }, "not found"],
    ["read_file", { file_path: "/tmp" }, "is_directory"],
    ["edit_file", { file_path: "/etc/shadow", old_string: "a", new_string: "b" }, "permission_denied"],
    ["ls", { path: "/root" }, "permission_denied"],
    ["write_file", { file_path: "/tmp", content: "" }, "is_directory"],
    ["write_file", { file_path: "/etc/new", content: "" }, "permission_denied"],
    ["grep", { pattern: "a", glob: "[" }, "`glob` is not valid"],
    ["execute", { command: "echo \0" }, "NUL"],
  ];
  expect(await play(backend, cases)).toEqual(cases.map(([, , words]) => expect.stringContaining(words)));
});

test("a search is whole or an error, and `~` and a relative `cwd` mean the same to files and commands", async () => {
  const [{ runtime, handle }, name] = [await sharedSandbox(DEBIAN), unique()];
  await runtime.exec(handle, `mkdir ${name}; cd ${name}; seq 1000 >lines; mkfifo fifo`);
  const backend = new MicrosandboxBackend(runtime, { ...handle, homeDir: "/home/agent" }, { cwd: name, maxOutputBytes: 100, timeoutMs: 2000 });
  await backend.write(`~/${name}/note`, "noted");
  expect((await backend.execute("cat note")).output).toBe("noted");
  expect((await backend.grep("0", `~/${name}/lines`)).matches).toHaveLength(181);
  expect(await backend.grep("0", "fifo")).toEqual({ error: expect.stringContaining("invalid_path") });
});

test("a command that outlasts its time gives its output and no exit code, and cut output says so", async () => {
  expect(await (await backendOf({ timeoutMs: 1500 })).execute("echo listening; sleep 600")).toEqual({ output: expect.stringMatching(/^listening\n.*killed/s), exitCode: null, truncated: false });
  expect(await (await backendOf({ maxOutputBytes: 2 })).execute("echo long")).toEqual({ output: expect.stringMatching(/^l\n\[3 bytes/), exitCode: 0, truncated: true });
});

test("a stopped sandbox is an error, and not a missing file", async () => {
  const { runtime, handle } = await ownSandbox();
  const backend = new MicrosandboxBackend(runtime, handle);
  expect(backend.isRunning).toBe(true);
  await runtime.stop(handle);
  await expect(backend.downloadFiles(["/a"])).rejects.toMatchObject({ code: "sandboxNotRunning" });
  await expect(backend.ls("/a")).rejects.toMatchObject({ code: "sandboxNotRunning" });
  expect(backend.isRunning).toBe(false);
});
