import { MicrosandboxSandboxClient } from "@agent-relay/microsandbox/openai-agents";
import { Runner, RunState, tool } from "@openai/agents-core";
import { InMemoryRemoteSnapshotStore, Manifest } from "@openai/agents-core/sandbox";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { having, openAiAgent, patchOf, playOpenAi, runOpenAi } from "../support/agents";
import { eventually, untilExists } from "../support/observe";
import { DEBIAN, inAnotherProcess, newRuntime, unique } from "../support/sandboxes";
import { folderWith } from "../support/trees";
import { workspaceWith } from "../support/workspaces";

const newClient = (options?, overrides?) => new MicrosandboxSandboxClient(newRuntime({ image: DEBIAN, ...overrides }), options);

async function sessionOf(manifest?, client = newClient()) {
  const session = await client.create({ manifest });
  onTestFinished(() => session.close());
  return session;
}

test("a run gets a sandbox with its manifest, for the user that it runs as, and leaves none behind", async () => {
  const [labels, source] = [{ test: unique() }, folderWith({ "sub/from-host": "host\n" })];
  const entries = {
    "run.sh": { type: "file", content: "echo $GREETING", permissions: 0o700 },
    data: { type: "dir", children: { copy: { type: "local_dir", src: source }, one: { type: "local_file", src: `${source}/sub/from-host` } } },
  };
  const manifest = new Manifest({ entries, environment: { GREETING: "hello" }, extraPathGrants: [{ path: source }] });
  const cmd = "./run.sh; cat data/copy/sub/from-host data/one; stat -c %U . data/copy/sub/* | uniq; id -un";
  const told = await playOpenAi({ client: newClient({ launch: { labels } }, { user: "root" }), manifest }, [["exec_command", { cmd }]], { runAs: "agent" });
  expect(told).toEqual(having(["Output:\nhello\nhost\nhost\nagent\nagent\n"]));

  const outside = newClient({ launch: { labels } }).create({ manifest: { entries: { taken: { type: "local_dir", src: source } } } });
  await expect(outside).rejects.toThrow("extraPathGrants");
  expect(await newRuntime().findAllByLabels(labels, { states: null })).toEqual([]);
});

test("a repository is cloned at its ref, and a part of one can be taken", async () => {
  const { runtime, handle, workspace, cwd } = await workspaceWith({ "origin/docs/page": "first" }, { image: DEBIAN });
  const commit = "git add . && git -c user.name=a -c user.email=a@example.com commit -qm change";
  const { output: short } = await workspace.run(`git init -q 2>/dev/null && ${commit} && git rev-parse --short HEAD && printf second >docs/page && ${commit}`, { cwd: "origin" });
  const repo = `file://${cwd}/origin`;
  const entries = { latest: { type: "git_repo", repo }, old: { type: "git_repo", repo, ref: short.trim(), subpath: "docs" } };
  const session = await sessionOf({ root: `${cwd}/clones`, entries }, new MicrosandboxSandboxClient(runtime, { handle }));
  expect((await session.exec({ cmd: "cat latest/docs/page old/page; ls -A old" })).output).toBe("secondfirstpage\n");
});

test("patches of one turn are all kept, and a model is told of its mistakes", async () => {
  const { runtime, handle, fs, cwd } = await workspaceWith({ a: "\ufeffone\r\ntwo\r\nthree\r\n", "folder/b": "" }, { image: DEBIAN });
  const told = await playOpenAi({ client: new MicrosandboxSandboxClient(runtime, { handle }), manifest: { root: cwd } }, [
    [patchOf("a", "one", "1"), patchOf("a", "three", "3")],
    patchOf("a", "absent", ""),
    patchOf("../outside", "", ""),
    ["apply_patch", { operation: { type: "create_file", path: "a", diff: "+new\n" } }],
    ["apply_patch", { operation: { ...patchOf("a", "two", "2")[1].operation, moveTo: "folder" } }],
    ["view_image", { path: "absent.png" }],
    ["exec_command", { cmd: "echo \0" }],
    ["exec_command", { cmd: "true", workdir: "/etc" }],
    ["exec_command", { cmd: "echo last words; sleep 0.5; kill -9 $PPID" }],
    ["write_stdin", { session_id: 7 }],
  ]);
  expect(told).toEqual(having(["completed", "completed", "Invalid Context", "escape", "EEXIST", "EISDIR", "absent.png", "NUL", "/etc", /last words.*process is gone/s, "not found"]));
  expect(await fs.readFile("a", "utf8")).toBe("\ufeff1\r\ntwo\r\n3\r\n");
});

test("a terminal takes keys, a plain command takes Ctrl-C, and a server can be reached", async () => {
  const session = await sessionOf();
  const { sessionId } = await session.exec({ cmd: "read -r word; [[ -t 0 ]] && echo ${word^^}", tty: true, yieldTimeMs: 0 });
  expect(await session.writeStdin({ sessionId, chars: "loud\n", yieldTimeMs: 60_000 })).toMatch(/code 0.*LOUD/s);
  const server = await session.exec({ cmd: "echo page >index.html; python3 -m http.server -b 127.0.0.1 8000", yieldTimeMs: 0 });
  const { host, port } = await session.resolveExposedPort(8000);
  await eventually(async () => await (await fetch(`http://${host}:${port}/`)).text()).toBe("page\n");
  expect(await session.writeStdin({ sessionId: server.sessionId, chars: "\u0003" })).toContain("Process exited");
});

test("another process resumes from stored state, and goes on reading a command where the first stopped", async () => {
  const client = newClient();
  const session = await sessionOf({ environment: { WORD: "second" } }, client);
  const { sessionId, output } = await session.exec({ cmd: `echo first; ${untilExists("go")}; cat go`, yieldTimeMs: 3000 });
  const stored = await client.serializeSessionState(session.state);
  const printed = await inAnotherProcess(
    `const { MicrosandboxSandboxClient } = await import("@agent-relay/microsandbox/openai-agents");
     const client = new MicrosandboxSandboxClient(newRuntime());
     const session = await client.resume(await client.deserializeSessionState(input.stored));
     await session.exec({ cmd: "echo $WORD >new; mv new go" });
     console.log(await session.writeStdin({ sessionId: input.sessionId, yieldTimeMs: 60_000 }));`,
    { stored, sessionId },
  );
  expect([output, printed]).toEqual(["first\n", expect.stringContaining("code 0\nOutput:\nsecond\n")]);
  const forged = await client.deserializeSessionState({ ...stored, sessionKey: "other" });
  await expect(newClient().resume(forged)).rejects.toThrow("is gone");
});

test("a run that waits for an approval keeps its sandbox, and a new client ends it", async () => {
  const labels = { test: unique() };
  const tools = [tool({ name: "deploy", description: "", parameters: z.object({}), needsApproval: true, execute: () => "deployed" })];
  const first = openAiAgent([["exec_command", { cmd: "echo kept >file" }], ["deploy", {}]], { tools });
  const { result } = await runOpenAi(first, "go", { client: newClient({ launch: { labels } }) });

  const second = openAiAgent([["exec_command", { cmd: "cat file" }]], { tools });
  const state = await RunState.fromString(second, result.state.toString());
  state.approve(state.getInterruptions()[0]);
  const { newItems } = await new Runner({ tracingDisabled: true }).run(second, state, { sandbox: { client: newClient() } });
  expect(newItems.at(-2).output).toContain("Output:\nkept\n");
  expect(await newRuntime().findAllByLabels(labels, { states: null })).toEqual([]);
});

test("with a store, a session resumes in a new sandbox, and what is ephemeral is not stored", async () => {
  const store = new InMemoryRemoteSnapshotStore();
  const open = () => new MicrosandboxSandboxClient(newRuntime({ image: DEBIAN }), { snapshot: { type: "remote", store } });
  const entries = { "gone.txt": { type: "file", content: "from the manifest" }, "key [1]": { type: "file", content: "secret", ephemeral: true } };
  const [client, next] = [open(), open()];
  const first = await client.create(new Manifest({ entries }));
  await first.exec({ cmd: "rm gone.txt; echo work >new.txt" });
  const saved = JSON.parse(JSON.stringify(await client.serializeSessionState(first.state)));
  await first.close();
  expect(Buffer.from((await store.load({ id: saved.snapshotId })).data).includes("secret")).toBe(false);

  const second = await next.resume(await next.deserializeSessionState(saved));
  onTestFinished(() => second.close());
  expect((await second.exec({ cmd: "ls *.txt; cat new.txt" })).output).toBe("new.txt\nwork\n");
});
