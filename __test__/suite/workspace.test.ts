// `frameworks/parity` compares grep, glob and cp with ripgrep's and Node's.

import { describe, expect, test } from "vitest";
import { eventually, hangNoting, outputOf, processesNotedIn } from "../support/observe";
import { isNative, newRuntime, ON_MICROVM, rejectionOf, unique } from "../support/sandboxes";
import { all, workspaceWith } from "../support/workspaces";

const latin1 = (text) => Buffer.from(text, "latin1");
const shellRuns = async ({ runtime, handle }) => (await runtime.listRuns(handle)).filter(({ sessionId }) => sessionId?.startsWith("shell-"));

test.skipIf(isNative)("an injected SDK refuses a workspace's calls", async () => {
  await expect(newRuntime().workspace({ id: unique("absent") }).run("true")).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError", feature: "workspace" });
});

describe.skipIf(!isNative)("a workspace", () => {
  test("searches, edits, watches and runs as its user", ON_MICROVM, async () => {
    const { workspace, fs, cwd } = await workspaceWith({ "src/a.py": "one\nneedle\n" }, { env: { WHO: "world" } });
    const watcher = fs.watch(".", { recursive: true });
    const [event, edited] = await Promise.all([watcher.next(), workspace.edit("src/a.py", { oldText: "one", newText: "two" })]);
    await watcher.return();
    expect([event.value, edited]).toEqual([{ eventType: "change", filename: "src/a.py" }, { replaced: 1 }]);
    expect(await workspace.grep("two")).toEqual({ matches: [{ path: `${cwd}/src/a.py`, line: 1, text: "two" }], truncated: false });
    expect(await workspace.run("echo $WHO; id -u >&2; pwd; exit 3")).toEqual({ output: `world\n1000\n${cwd}\n`, exitCode: 3, truncated: false });
  });

  test("gives the first matches by path, says what it could not read, and names a bad argument", async () => {
    const { workspace, fs, cwd } = await workspaceWith({ "b/1": "x\nx\n", "b/2": "x\n", a: "-\nx\n-\n-\n", "c/1": "x" });
    await fs.chmod("c", 0);
    const places = ({ matches }) => matches.map(({ path, line }) => `${path.slice(cwd.length + 1)}:${line}`);
    const [cut, whole] = [await workspace.grep("x", { maxMatches: 2 }), await workspace.grep("x", { maxMatches: 4 })];
    expect([places(cut), cut.truncated, whole.truncated, whole.unreadable]).toEqual([["a:2", "b/1:1"], true, false, [`${cwd}/c`]]);
    expect(places(await workspace.grep("x", { maxMatchesPerFile: 1 }))).toEqual(["a:2", "b/1:1", "b/2:1"]);
    expect((await workspace.grep("x", { path: "a", contextLines: 1 })).matches).toMatchObject([{ before: ["-"], after: ["-"] }]);
    for (const glob of ["2", "./2", "b/2", `${cwd}/b/2`]) expect(places(await workspace.grep("x", { path: "b", glob })), glob).toEqual(["b/2:1"]);
    expect(await workspace.glob("**/?", { maxMatches: 2 })).toMatchObject({ matches: [{ path: `${cwd}/a`, kind: "file", size: 8 }, { kind: "directory" }], truncated: true });

    const refusals = [workspace.grep("(", { regex: true }), workspace.grep("a\nb"), workspace.grep("x", { glob: "[" }), workspace.glob("{a,b}".repeat(40)), workspace.grep("x", { path: "absent" }), workspace.glob("*", { path: "c" })];
    expect((await Promise.all(refusals.map(rejectionOf))).map(({ field, code }) => field ?? code)).toEqual(["pattern", "pattern", "glob", "pattern", "ENOENT", "EACCES"]);
  });
});

describe.skipIf(!isNative)("edit", () => {
  test("changes no other byte, and leaves the file when the text is absent or ambiguous", async () => {
    const { workspace, fs } = await workspaceWith({ a: latin1("\xef\xbb\xbfcaf\xe9\r\nPID\r\nPID\r\nend") });
    await fs.chmod("a", 0o751);
    await fs.symlink("a", "link");
    await expect(workspace.edit("a", { oldText: "PID", newText: "" })).rejects.toMatchObject({ code: "textNotUnique", message: expect.stringContaining("2 times") });
    await expect(workspace.edit("a", { oldText: "pid", newText: "" })).rejects.toMatchObject({ code: "textNotFound" });
    expect(await workspace.edit("link", { oldText: "PID\n", newText: "$$\n$&\n", all: true })).toEqual({ replaced: 2 });
    expect([await fs.readFile("a", "latin1"), (await fs.stat("a")).mode & 0o777]).toEqual(["\xef\xbb\xbfcaf\xe9\r\n$$\r\n$&\r\n$$\r\n$&\r\nend", 0o751]);
    const refusals = ["absent", ".", "/etc/passwd", "/dev/zero"].map((path) => rejectionOf(workspace.edit(path, { oldText: "root", newText: "" })));
    expect((await Promise.all(refusals)).map(({ code }) => code)).toEqual(["ENOENT", "EISDIR", "EACCES", "EINVAL"]);
  });

  test("takes turns, in the order of one runtime's calls and among runtimes", async () => {
    const { workspace, fs, handle, place } = await workspaceWith({ steps: "<0>", shared: `start${" ".repeat(500_000)}` });
    const numbers = [...Array(20).keys()];
    await Promise.all(numbers.map((number) => workspace.edit("steps", { oldText: `<${number}>`, newText: `<${number + 1}>` })));
    expect(await fs.readFile("steps", "utf8")).toBe("<20>");
    const others = [workspace, ...[1, 2, 3].map(() => newRuntime().workspace(handle, place))];
    await Promise.all(others.flatMap((other) => numbers.map(() => other.edit("shared", { oldText: "start", newText: "start+" }))));
    expect((await fs.readFile("shared", "utf8")).trim()).toBe(`start${"+".repeat(80)}`);
  });
});

describe.skipIf(!isNative)("run", () => {
  test("returns when the shell does, leaves a server running, and keeps no record", async () => {
    const sandbox = await workspaceWith();
    const { workspace, fs } = sandbox;
    expect(await workspace.run("(until [ -e go ]; do sleep 0.1; done; echo late; echo alive >noted) & echo started")).toMatchObject({ output: "started\n", exitCode: 0 });
    expect(await shellRuns(sandbox)).toEqual([]);
    await fs.writeFile("go", "");
    await eventually(() => fs.readFile("noted", "utf8")).toBe("alive\n");
  });

  test.for([undefined, "key"])("keeps both ends of long output, and says where its user can read the whole (%s)", async (key) => {
    const sandbox = await workspaceWith();
    const result = await sandbox.workspace.run("printf aéé; seq 100000; printf ééz", { maxOutputBytes: 8, key: key && unique() });
    expect(result).toMatchObject({ output: `aé\n[588899 bytes are left out here. The whole output is in ${result.outputPath}]\néz`, exitCode: 0, truncated: true });
    expect((await sandbox.workspace.run(`wc -c <${result.outputPath}`)).output).toBe("588905\n");
    expect(await shellRuns(sandbox)).toEqual([]);
  });

  test("keeps the whole output of only the latest twenty commands", async () => {
    const { workspace, fs } = await workspaceWith();
    const long = async () => (await workspace.run("echo long", { maxOutputBytes: 1 })).outputPath;
    const [first, later] = [await long(), []];
    while (later.length < 21) later.push(await long());
    await expect(fs.readFile(first)).rejects.toMatchObject({ code: "ENOENT" });
    expect(await fs.readFile(later[2], "utf8")).toBe("long\n");
  });

  test("gives the output so far at a timeout, and is killed by an abort", async () => {
    const sandbox = await workspaceWith();
    const { workspace, cwd } = sandbox;
    expect(await workspace.run("echo so far; sleep 600", { timeoutMs: 1000 })).toEqual({ output: expect.stringMatching(/^so far\n\[.*timed out/), exitCode: null, truncated: false });
    const controller = new AbortController();
    const aborted = rejectionOf(workspace.run(hangNoting("pids"), { signal: controller.signal }));
    const living = await processesNotedIn(sandbox, `${cwd}/pids`);
    controller.abort();
    expect(await aborted).toBe(controller.signal.reason);
    await eventually(async () => [await living(), await shellRuns(sandbox)]).toEqual([0, []]);
  });

  test("runs once for a key", async () => {
    const { workspace, handle, place } = await workspaceWith();
    const [command, key] = ["echo ran >>log; cat log", unique()];
    const results = await Promise.all([workspace, newRuntime().workspace(handle, place)].map((each) => each.run(command, { key })));
    expect([...results, await workspace.run(command, { key })].map(({ output }) => output)).toEqual(["ran\n", "ran\n", "ran\n"]);
    await expect(workspace.run("true", { key })).rejects.toMatchObject({ name: "MicrosandboxSessionConflictError" });
  });

  test("gives a key's result to no other folder and no other user", async () => {
    const { runtime, workspace, handle, place, cwd } = await workspaceWith({ "sub/file": "" });
    const key = unique();
    await workspace.run("pwd", { key });
    expect(await workspace.run("pwd", { key, cwd: `${cwd}/./`, env: { ATTEMPT: "2" } })).toMatchObject({ output: `${cwd}\n` });
    const conflict = { code: "sessionConflict", message: expect.stringContaining("folder") };
    await expect(workspace.run("pwd", { key, cwd: "sub" })).rejects.toMatchObject(conflict);
    await expect(runtime.workspace(handle, { ...place, user: "root" }).run("pwd", { key })).rejects.toMatchObject(conflict);
  });

  test("tells of a folder that has gone, touches no other in its place, and can make it again", ON_MICROVM, async () => {
    const { workspace, fs, cwd } = await workspaceWith({ "../sibling": "" });
    await workspace.run(`rm -r ${cwd}`);
    expect(await workspace.run("rm -rf *; touch stray || test -e ../null")).toMatchObject({ output: expect.stringContaining(`${cwd} does not exist`), exitCode: 1 });
    await workspace.run(`mkdir -p ${cwd}`);
    expect([(await workspace.run("pwd")).output, await fs.readdir("..")]).toEqual([`${cwd}\n`, ["project", "sibling"]]);
  });
});

describe.skipIf(!isNative)("fs", () => {
  test("mkdtemp makes a new private folder each time", async () => {
    const { fs } = await workspaceWith();
    const names = [await fs.mkdtemp("job-"), await fs.mkdtemp("job-")];
    expect([names[0], names.toSorted(), (await fs.stat(names[0])).mode & 0o777]).toEqual([expect.stringMatching(/^job-\w{6}$/), await fs.readdir("."), 0o700]);
    await expect(fs.mkdtemp("absent/")).rejects.toMatchObject({ code: "ENOENT", syscall: "mkdtemp" });
  });

  test("a recursive watch sees into folders that are new or have moved, and ends when its top goes", async () => {
    const { workspace, fs } = await workspaceWith({ "top/old/kept": "" });
    const names = new Set();
    const watching = rejectionOf((async () => {
      for await (const { filename } of fs.watch("top", { recursive: true })) names.add(filename);
    })());
    await workspace.run("cd top; mkdir -p a/b/c; echo >a/b/c/deep; mv old new");
    await eventually(() => [...names]).toEqual(expect.arrayContaining(["a/b/c/deep", "old", "new"]));
    await workspace.run("echo >top/new/later; mv top elsewhere");
    expect([(await watching).code, names.has("new/later")]).toEqual(["ENOENT", true]);
  });

  test("a watch says when events were lost, goes on after that, and ends with its signal", async () => {
    const sandbox = await workspaceWith();
    const [{ workspace, fs }, controller] = [sandbox, new AbortController()];
    const watcher = fs.watch(".", { recursive: true, signal: controller.signal });
    await Promise.all([watcher.next(), fs.mkdir("first")]);
    const tools = "$(grep -l '^.msb-tools' /proc/[0-9]*/comm | cut -d/ -f3)";
    const flood = "i=$(cat /proc/sys/fs/inotify/max_queued_events); while [ $i -gt 0 ]; do echo >>a; echo >>b; i=$((i - 2)); done";
    await workspace.run(`kill -STOP ${tools}; ${flood}; mkdir unseen; kill -CONT ${tools}`);
    const until = async (filename) => {
      while ((await watcher.next()).value.filename !== filename);
    };
    await until(null);
    await Promise.all([until("unseen/file"), fs.writeFile("unseen/file", "")]);
    controller.abort();
    await eventually(() => outputOf(sandbox, `echo ${tools}`)).toBe("\n");
    await expect(all(watcher)).rejects.toMatchObject({ name: "AbortError" });
  });
});
