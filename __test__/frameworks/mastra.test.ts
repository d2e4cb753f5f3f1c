import { createMastraProviders } from "@agent-relay/microsandbox/mastra";
import { LocalFilesystem } from "@mastra/core/workspace";
import { expect, test } from "vitest";
import { having, playMastra } from "../support/agents";
import { eventually } from "../support/observe";
import { DEBIAN, newRuntime } from "../support/sandboxes";
import { folderWith } from "../support/trees";
import { workspaceWith } from "../support/workspaces";

async function providersWith(files?, options?) {
  const sandbox = await workspaceWith(files, { image: DEBIAN });
  return { ...sandbox, ...createMastraProviders(sandbox.runtime, sandbox.handle, { ...sandbox.place, ...options }) };
}

test("the file system answers as Mastra's own does", async () => {
  const files = { "a.txt": "one", "src/b.ts": "two", "src/deep/c.md": "three" };
  const both = [new LocalFilesystem({ basePath: folderWith(files) }), (await providersWith(files)).filesystem];
  const calls = [
    ...["a.txt", "src", "absent"].flatMap((path) => ["readFile", "readdir", "stat", "exists"].map((name) => [name, path])),
    ["writeFile", "new/d.txt", "four"],
    ["writeFile", "a.txt", "", { overwrite: false }],
    ["writeFile", "absent/e", "", { recursive: false }],
    ["writeFile", "a.txt", "", { expectedMtime: new Date(0) }],
    ["appendFile", "logs/f", "five"],
    ["copyFile", "src", "copy"],
    ["copyFile", "src", "copy", { recursive: true }],
    ["copyFile", "a.txt", "src/b.ts", { overwrite: false }],
    ["moveFile", "new/d.txt", "moved/d.txt"],
    ["moveFile", "a.txt", "src/b.ts", { overwrite: false }],
    ["moveFile", "absent", "other"],
    ["mkdir", "a.txt"],
    ["mkdir", "x/y", { recursive: false }],
    ["mkdir", "src", { recursive: false }],
    ...["src", "absent", "logs/f"].map((path) => ["deleteFile", path]),
    ...["src", "absent", "a.txt", "new"].map((path) => ["rmdir", path]),
    ["rmdir", "copy/deep", { recursive: true }],
    ...[{}, { maxDepth: 1 }, { extension: ["ts"] }].map((options) => ["readdir", ".", { recursive: true, ...options }]),
  ];
  // Times differ, and so does the size of a folder.
  const comparable = (value) => (value?.modifiedAt ? [value.name, value.path, value.type] : Array.isArray(value) ? value.toSorted((a, b) => a.name.localeCompare(b.name)) : value);
  for (const [name, ...args] of calls) {
    const [theirs, ours] = await Promise.all(both.map((filesystem) => filesystem[name](...args).then(comparable, (error) => error.name)));
    expect.soft(ours, JSON.stringify([name, ...args])).toEqual(theirs);
  }
});

test("a model is told of its mistakes, and cannot destroy bytes that it could not read", async () => {
  const { sandbox, filesystem, fs } = await providersWith({ "old.txt": Buffer.from("caf\xe9 x\n", "latin1"), "a.txt": "one\ntwo\nthree\n", "docs/many.md": "import\n".repeat(1200), "src/z.py": "import os\n" }, { timeoutMs: 1500 });
  const steps = [
    [["edit_file", { path: "old.txt", old_string: "x", new_string: "y" }], "not UTF-8"],
    [["read_file", { path: "/etc/shadow" }], "ermission"],
    [["grep", { pattern: "(?<=t)wo", contextLines: 1 }], "a.txt:2:2: two"],
    [["grep", { pattern: "wo", contextLines: 1 }], /1- one\n.*:2:2: two\n.*3- three/],
    [["grep", { pattern: "import", path: "**/*.py" }], "src/z.py:1"],
    [["execute_command", { command: "echo so far; sleep 600" }], /so far.*124/s],
    [["execute_command", { command: "ls calc.py", cwd: "absent" }], "absent does not exist"],
  ];
  expect(await playMastra({ sandbox, filesystem }, steps.map(([turn]) => turn))).toEqual(having(steps.map(([, told]) => told)));
  expect(await fs.readFile("old.txt", "latin1")).toBe("caf\xe9 x\n");
});

test("a background process outlives its sandbox object, and another reads it, writes to it and kills it", async () => {
  const { sandbox, runtime, handle, place } = await providersWith();
  const command = 'echo ready; read -r line; echo "got $line" >&2; sleep 600';
  const { pid } = await sandbox.processes.spawn(command);
  expect(await sandbox.executeCommand("printf", ["%s", "it's $HOME"])).toMatchObject({ success: true, stdout: "it's $HOME" });
  await sandbox._stop();

  const { processes } = createMastraProviders(newRuntime(), handle, place).sandbox;
  expect(await processes.list()).toEqual([{ pid, command, running: true }]);
  const found = await processes.get(pid);
  expect(found.stdout).toBe("ready\n");
  await found.sendStdin("this\n");
  await eventually(() => found.stderr).toBe("got this\n");
  expect([await processes.kill(pid), await processes.get(pid)]).toEqual([true, undefined]);
  await eventually(async () => (await runtime.listRuns(handle)).filter(({ sessionId }) => sessionId.startsWith("mastra-"))).toEqual([]);
});

test("of two edits that spell one path differently, neither is lost in silence", async () => {
  const { filesystem, fs, cwd } = await providersWith({ "a.txt": "one two" });
  const paths = ["a.txt", `${cwd}/a.txt`];
  const texts = await Promise.all(paths.map((path) => filesystem.readFile(path, { encoding: "utf8" })));
  const edits = await Promise.allSettled([filesystem.writeFile(paths[0], texts[0].replace("one", "1")), filesystem.writeFile(paths[1], texts[1].replace("two", "2"))]);
  const refused = edits.findIndex(({ reason }) => reason?.name === "StaleFileError");
  expect(await fs.readFile("a.txt", "utf8")).toBe(["one 2", "1 two"][refused]);
});

test("a snapshot fills an empty folder at the next start, and leaves any other alone", async () => {
  const { sandbox, runtime, handle, place, fs, workspace } = await providersWith({ "a.txt": "old" }, { checkpointName: "mine" });
  const start = (names) => createMastraProviders(runtime, handle, { ...place, ...names }).sandbox._start();
  await sandbox.snapshot();
  await fs.writeFile("a.txt", "saved");
  await sandbox.snapshot();
  await fs.writeFile("a.txt", "later");
  await start({ checkpointName: "mine" });
  expect(await fs.readFile("a.txt", "utf8")).toBe("later");
  await fs.rm("a.txt");
  await start({ checkpointName: "other", seedCheckpointName: "mine" });
  expect([await fs.readFile("a.txt", "utf8"), await workspace.listCheckpoints()]).toMatchObject(["saved", [{ name: "mine" }]]);
});
