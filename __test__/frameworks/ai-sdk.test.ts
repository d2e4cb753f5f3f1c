import { text } from "node:stream/consumers";
import { createSandboxSession } from "@agent-relay/microsandbox/ai-sdk";
import { expect, test } from "vitest";
import { playAiSdk } from "../support/agents";
import { eventually, hangNoting, outputOf, processesNotedIn } from "../support/observe";
import { DEBIAN, rejectionOf, sharedSandbox, unique } from "../support/sandboxes";

async function session() {
  const sandbox = await sharedSandbox(DEBIAN);
  const cwd = `/home/agent/${unique()}`;
  await outputOf(sandbox, `mkdir ${cwd}`);
  return { ...sandbox, cwd, box: createSandboxSession(sandbox.runtime, sandbox.handle, { cwd, env: { A: "session", B: "session" } }) };
}

test("a model's tool calls write, run, spawn and read", async () => {
  const { box, cwd } = await session();
  const calls = [
    ["write", { path: "src/main.py", content: "import os\nprint(os.getuid(), os.getcwd(), os.environ['A'], os.environ['B'])\n" }],
    ["run", { command: "python3 main.py; echo warned >&2; exit 3", workingDirectory: "src", env: { B: "call" } }],
    ["spawn", { command: "cat; tee out < <(python3 src/main.py)" }],
    ["read", { path: "out" }],
    ["read", { path: "absent" }],
  ];
  const uses = {
    write: (sandbox, input) => sandbox.writeTextFile(input),
    read: (sandbox, input) => sandbox.readTextFile(input),
    run: (sandbox, input) => sandbox.run(input),
    async spawn(sandbox, input) {
      const child = await sandbox.spawn(input);
      return ["stdin" in child, await text(child.stdout), await child.wait()];
    },
  };
  const printed = `1000 ${cwd} session session\n`;
  expect(await playAiSdk(box, uses, calls)).toEqual([
    null,
    { exitCode: 3, stdout: `1000 ${cwd}/src session call\n`, stderr: "warned\n" },
    [false, printed, { exitCode: 0 }],
    printed,
    null,
  ]);
});

test("files: streams, bytes, encodings, line ranges, facts and removal", async () => {
  const sandbox = await session();
  const { box } = sandbox;
  await box.writeFile({ path: "a/lines", content: new Blob(["one\r\ntwo\r\nthree\r\n"]).stream() });
  await box.writeBinaryFile({ path: "a/empty", content: new Uint8Array() });
  await box.writeTextFile({ path: "latin", content: "é", encoding: "latin1" });
  await outputOf(sandbox, "ln -s lines a/link; mkfifo a/fifo; mkdir a/b", { cwd: sandbox.cwd });
  const lines = (range) => box.readTextFile({ path: "a/lines", ...range });
  expect(await Promise.all([{ startLine: 2, endLine: 2 }, { endLine: 2 }, { startLine: 3, endLine: 9 }].map(lines))).toEqual(["two", "one\r\ntwo", "three\r\n"]);
  expect([await text(await box.readFile({ path: "a/link" })), await text(await box.readFile({ path: "a/empty" })), [...(await box.readBinaryFile({ path: "latin" }))]]).toEqual([await lines(), "", [0xe9]]);
  expect(await box.stat({ path: "a/link" })).toEqual({ type: "file", size: 17 });
  expect((await box.listDirectory({ path: "a" })).map(({ type }) => type)).toEqual(["directory", "file", "other", "file", "symlink"]);
  expect([await box.deleteFile({ path: "a/link" }), await box.deleteFile({ path: "a/link" }), (await lines()).length]).toEqual([true, false, 17]);

  for (const call of [box.readFile, box.readBinaryFile, box.stat, box.listDirectory]) expect(await call({ path: "absent" })).toBeNull();
  const refusals = [[box.readFile, "a"], [box.readFile, "/etc/shadow"], [box.writeTextFile, "a"], [box.listDirectory, "latin"], [box.deleteFile, "a"]];
  const codes = await Promise.all(refusals.map(([call, path]) => rejectionOf(call({ path, content: "" })).then(({ code }) => code)));
  expect(codes).toEqual(["EISDIR", "EACCES", "EISDIR", "ENOTDIR", "EISDIR"]);
});

test.for([["utf-16be", "é😀", "00e9d83dde00"], ["koi8-r", "да", "c4c1"], ["shift_jis", "a日", "6193fa"]])("text is written and read as %s", async ([encoding, content, hex]) => {
  const { box } = await session();
  await box.writeTextFile({ path: "a", content, encoding });
  expect([(await box.readBinaryFile({ path: "a" })).toString("hex"), await box.readTextFile({ path: "a", encoding })]).toEqual([hex, content]);
  await expect(box.writeTextFile({ path: "a", content, encoding: "iso-8859-7" })).rejects.toThrow(RangeError);
});

test("`maxOutputLength` keeps the start, and the command runs to its end", async () => {
  const { box } = await session();
  const command = "printf 'a😀'; head -c 3000000 /dev/zero; printf no >&2; exit 4";
  expect(await box.run({ command, maxOutputLength: 2 })).toEqual({ exitCode: 4, stdout: "a", stderr: "no", stdoutLength: 3_000_003, stderrLength: 2 });
});

test("a spawned process takes input, is killed once or twice, and is aborted", async () => {
  const sandbox = await session();
  const { box, cwd } = sandbox;
  const upper = await box.spawn({ command: "tr a-z A-Z", stdin: true });
  await new Blob(["hi"]).stream().pipeTo(upper.stdin);
  expect([await upper.wait(), await text(upper.stdout)]).toEqual([{ exitCode: 0 }, "HI"]);

  const stubborn = await box.spawn({ command: `trap '' TERM; ${hangNoting(`${cwd}/pids`)}` });
  const living = await processesNotedIn(sandbox, `${cwd}/pids`);
  await Promise.all([stubborn.kill(), stubborn.kill()]);
  expect(await stubborn.wait()).toEqual({ exitCode: -1 });
  await eventually(living).toBe(0);

  const controller = new AbortController();
  const aborted = await box.spawn({ command: "sleep 600", abortSignal: controller.signal });
  controller.abort();
  for (const cut of [aborted.wait(), text(aborted.stdout)].map(rejectionOf)) expect(await cut).toBe(controller.signal.reason);

  const noisy = await box.spawn({ command: "head -c 30000000 /dev/zero >&2" });
  await noisy.stderr.cancel();
  expect(await noisy.wait()).toEqual({ exitCode: 0 });
  await expect(box.spawn({ command: "true", workingDirectory: "/absent" })).rejects.toMatchObject({ code: "cwdNotFound" });
});

test("a misspelt option is refused by commands and by file calls", async () => {
  const { runtime, handle } = await session();
  const box = createSandboxSession(runtime, handle, { usr: "nobody" });
  for (const call of [box.run({ command: "true" }), box.stat({ path: "/" })].map(rejectionOf)) expect(await call).toMatchObject({ field: "usr" });
});
