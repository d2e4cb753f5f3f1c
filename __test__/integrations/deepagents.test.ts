import { MicrosandboxBackend } from "@agent-relay/microsandbox/deepagents";
import { AIMessage } from "@langchain/core/messages";
import { fakeModel } from "@langchain/core/testing";
import { createDeepAgent } from "deepagents";
import { expect, test, vi } from "vitest";
import { DEBIAN, ownSandbox, sharedSandbox, unique } from "../support/sandboxes";

// Whatever this machine has set, nothing is sent to a tracing service.
for (const name of ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"]) vi.stubEnv(name, undefined);

async function backendOf(options?) {
  const { runtime, handle } = await sharedSandbox(DEBIAN);
  return new MicrosandboxBackend(runtime, handle, options);
}

/** Has an agent make these calls in turn, and gives what it was told of each. */
async function play(backend, calls) {
  const model = calls.reduce((script, [name, args]) => script.respondWithTools([{ name, args }]), fakeModel()).respond(new AIMessage("done"));
  const { messages } = await createDeepAgent({ model, backend }).invoke({ messages: [{ role: "user", content: "go" }] }, { recursionLimit: 200 });
  return messages.filter(({ type }) => type === "tool").map(({ text }) => text);
}

test("an agent writes, edits, reads, greps, globs and runs a file as the image's user", async () => {
  const folder = `/home/agent/${unique()}`;
  const file_path = `${folder}/src/it's.py`;
  const told = await play(await backendOf({ env: { WHO: "world" } }), [
    ["write_file", { file_path, content: "import os\nprint('hello', os.environ['WHO'], os.getuid())\n" }],
    ["edit_file", { file_path, old_string: "hello", new_string: "héllo" }],
    ["read_file", { file_path }],
    ["grep", { pattern: "héllo", path: folder }],
    ["glob", { pattern: "**/*.py", path: folder }],
    ["execute", { command: `cd ${folder} && python3 src/*.py && stat -c %U src src/* && exit 3` }],
  ]);
  expect(told).toEqual([file_path, file_path, "print('héllo'", file_path, "src/it's.py", "héllo world 1000\nagent\nagent\n"].map((part) => expect.stringContaining(part)));
  expect(told.at(-1)).toContain("exit code 3");
});

test("a missing file, a folder and a denied path give the framework's error values, and spoil no other file", async () => {
  const [backend, name, data] = [await backendOf({ cwd: "/tmp" }), unique(), new Uint8Array([0, 255])];
  const uploads = await backend.uploadFiles(["/etc/motd", "/tmp", "/etc/passwd/a", "a\0b", name].map((path) => [path, data]));
  expect(uploads.map(({ error }) => error)).toEqual(["permission_denied", "is_directory", "invalid_path", "invalid_path", null]);
  const downloads = await backend.downloadFiles(["/absent", "/tmp", "/etc/shadow", `/tmp/${name}`]);
  expect(downloads.map(({ content, error }) => error ?? [...content])).toEqual(["file_not_found", "is_directory", "permission_denied", [0, 255]]);

  const cases = [
    ["read_file", { file_path: "/absent" }, "file_not_found"],
    ["read_file", { file_path: "/tmp" }, "is_directory"],
    ["edit_file", { file_path: "/etc/shadow", old_string: "a", new_string: "b" }, "permission_denied"],
    ["ls", { path: "/root" }, "permission_denied"],
    ["write_file", { file_path: "/tmp", content: "" }, "is_directory"],
    ["write_file", { file_path: "/etc/new", content: "" }, "permission_denied"],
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
  expect(await backend.grep("0", "fifo")).toEqual({ error: expect.stringContaining("no whole answer") });
});

test("a command that outlasts its time gives its output and no exit code, and cut output says so", async () => {
  expect(await (await backendOf({ timeoutMs: 1500 })).execute("echo listening; sleep 600")).toEqual({ output: expect.stringMatching(/^listening\n.*killed/s), exitCode: null, truncated: true });
  expect(await (await backendOf({ maxOutputBytes: 2 })).execute("echo long")).toEqual({ output: "g\n", exitCode: 0, truncated: true });
});

test("a stopped sandbox is an error, and not a missing file", async () => {
  const { runtime, handle } = await ownSandbox();
  await runtime.stop(handle);
  await expect(new MicrosandboxBackend(runtime, handle).downloadFiles(["/a"])).rejects.toMatchObject({ code: "sandboxNotRunning" });
});
