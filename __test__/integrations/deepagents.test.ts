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

  const told = await play(backend, [["read_file", { file_path: "/absent" }], ["write_file", { file_path: "/tmp", content: "" }], ["write_file", { file_path: "/etc/new", content: "" }]]);
  expect(told).toEqual(["not found", "is_directory", "permission_denied"].map((part) => expect.stringContaining(part)));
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
