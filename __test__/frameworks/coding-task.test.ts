// One task through each adapter, as a user who is not root: explore, search, edit, test and serve.

import { createSandboxSession } from "@agent-relay/microsandbox/ai-sdk";
import { MicrosandboxBackend } from "@agent-relay/microsandbox/deepagents";
import { createMastraProviders } from "@agent-relay/microsandbox/mastra";
import { MicrosandboxSandboxClient } from "@agent-relay/microsandbox/openai-agents";
import { describe, expect, test } from "vitest";
import { having, patchOf, playAiSdk, playDeepagents, playMastra, playOpenAi } from "../support/agents";
import { DEBIAN, ONE_PROGRAM, ownSandbox } from "../support/sandboxes";
import { freePort } from "../support/servers";
import { workspaceWith } from "../support/workspaces";

const [BUG, FIX] = ["    return a - b", "    return a + b"];
const source = (line) => Buffer.from(`# coding: latin-1\n# caf\xe9\ndef add(a, b):\n${line}\n`, "latin1");
const PROJECT = { "src/calc.py": source(BUG), "src/test_calc.py": "from calc import add\ndef test_add():\n    assert add(2, 2) == 4\n", "env.sh": "export PYTHONDONTWRITEBYTECODE=1\n" };
const TEST = "source env.sh && python3 -m pytest -q src";
const serve = (port) => `nohup python3 -m http.server -b 127.0.0.1 ${port} &> log &`;

/** `files` are the turns that need no program, each with what the model must be told. */
const FRAMEWORKS = {
  deepagents: ({ runtime, handle, place }) => ({
    play: (turns) => playDeepagents(new MicrosandboxBackend(runtime, handle, place), turns),
    command: (command) => ["execute", { command }],
    files: [
      [["ls", { path: place.cwd }], "src/ (directory)"],
      [["glob", { pattern: "**/*.{py,pyi}" }], `${place.cwd}/src/calc.py`],
      [["grep", { pattern: "a - b", glob: "**/*.py" }], BUG.trim()],
      [["read_file", { file_path: `${place.cwd}/src/calc.py` }], "def add"],
      [["edit_file", { file_path: `${place.cwd}/src/calc.py`, old_string: BUG, new_string: FIX }], "replaced 1"],
    ],
  }),
  "ai-sdk": ({ runtime, handle, place }) => {
    const uses = {
      list: async (box, input) => JSON.stringify(await box.listDirectory(input)),
      read: (box, input) => box.readTextFile({ ...input, encoding: "latin1" }),
      write: async (box, input) => String(await box.writeTextFile({ ...input, encoding: "latin1" })),
      grep: async (_, { pattern }) => JSON.stringify(await runtime.workspace(handle, place).grep(pattern)),
      run: async (box, input) => JSON.stringify(await box.run(input)),
    };
    return {
      play: (turns) => playAiSdk(createSandboxSession(runtime, handle, place), uses, turns),
      command: (command) => ["run", { command }],
      files: [
        [["list", { path: "src" }], "calc.py"],
        [["grep", { pattern: "a - b" }], BUG],
        [["read", { path: "src/calc.py" }], "café"],
        [["write", { path: "src/calc.py", content: source(FIX).toString("latin1") }], "undefined"],
      ],
    };
  },
  "openai-agents": ({ runtime, handle, place }) => ({
    play: (turns) => playOpenAi({ client: new MicrosandboxSandboxClient(runtime, { handle, user: place.user }), manifest: { root: place.cwd } }, turns),
    command: (cmd) => ["exec_command", { cmd, yield_time_ms: 120_000 }],
    // It explores and searches with commands.
    commands: [["grep -rn 'a - b' .", "src/calc.py"]],
    files: [[patchOf("src/calc.py", BUG, FIX), "completed"]],
  }),
  mastra: ({ runtime, handle, place }) => ({
    play: (turns) => playMastra(createMastraProviders(runtime, handle, place), turns),
    command: (command) => ["execute_command", { command }],
    files: [
      [["list_files", { path: "." }], "calc.py"],
      [["grep", { pattern: String.raw`a\s- b` }], "src/calc.py:4:12:"],
      [["read_file", { path: "src/calc.py" }], "def add"],
      [["edit_file", { path: "src/calc.py", old_string: BUG, new_string: FIX }], "Replaced 1"],
    ],
  }),
};

async function expectToBeTold(play, steps) {
  expect(await play(steps.map(([turn]) => turn))).toEqual(having(steps.map(([, told]) => told)));
}

describe.for(Object.keys(FRAMEWORKS))("%s", (name) => {
  test("mends a failing test on Debian, and leaves a server running", async () => {
    const [sandbox, port] = [await workspaceWith(PROJECT, { image: DEBIAN }), freePort()];
    const { play, command, files, commands = [] } = FRAMEWORKS[name](sandbox);
    const run = ([text, told]) => [command(text), told];
    await expectToBeTold(play, [run([TEST, "1 failed"]), ...commands.map(run), ...files, run([TEST, "1 passed"]), run([`${serve(port)} id -un`, "agent"])]);
    await sandbox.runtime.waitForPort(sandbox.handle, port);
    await using forward = await sandbox.runtime.forwardPort(sandbox.handle, port);
    expect(Buffer.from(await (await fetch(`${forward.url}/src/calc.py`)).arrayBuffer())).toEqual(source(FIX));
  });

  test("does the same with its file tools on an image that has no program", async () => {
    const { runtime, handle } = await ownSandbox({}, { image: ONE_PROGRAM });
    const place = { cwd: "/srv/project", user: "1000:1000" };
    const { create, fs } = runtime.workspace(handle, place);
    await Promise.all([create(), runtime.fs(handle).unlink("/sh")]);
    await fs.mkdir("src");
    for (const [path, content] of Object.entries(PROJECT)) await fs.writeFile(path, content);
    const { play, files } = FRAMEWORKS[name]({ runtime, handle, place });
    await expectToBeTold(play, files);
    expect(await fs.readFile("src/calc.py")).toEqual(source(FIX));
  });
});
