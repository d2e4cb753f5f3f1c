import { execFileSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import xterm from "@xterm/headless";
import { build } from "esbuild";
import { expect, onTestFinished, test } from "vitest";
import { runBlock } from "../support/docs";
import { eventually } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { sharedRuns } from "../support/runs";
import { DEBIAN } from "../support/sandboxes";

/** A real terminal emulator, which shows what a client gets. */
function watch(child, size) {
  const terminal = new xterm.Terminal({ ...size, allowProposedApi: true });
  let bytes = 0;
  child.stdout.on("data", (data) => ((bytes += data.length), terminal.write(data)));
  onTestFinished(child.detach);
  function screen() {
    const buffer = terminal.buffer.active;
    const lines = Array.from({ length: terminal.rows }, (_, row) => buffer.getLine(buffer.baseY + row));
    const looks = (line) => Array.from({ length: terminal.cols }, (_, column) => line.getCell(column)).filter((cell) => cell.getChars().trim()).map((cell) => [cell.getFgColor(), cell.isBold() > 0, cell.isInverse() > 0].join());
    return { text: lines.map((line) => line.translateToString(true).trimEnd()).join("\n"), looks: lines.map(looks), cursor: [buffer.cursorX, buffer.cursorY], type: buffer.type, modes: terminal.modes };
  }
  return { child, terminal, screen, bytes: () => bytes, shows: (pattern) => eventually(() => screen().text).toMatch(pattern) };
}

const agree = (late, early) => eventually(() => JSON.stringify(late.screen()) === JSON.stringify(early.screen()) || [late.screen(), early.screen()], 20_000).toBe(true);

test("a client that joins vim late has the screen of one that saw it all, and keeps up", async () => {
  const [{ submit, sh }, size] = [await sharedRuns(DEBIAN), { cols: 90, rows: 28 }];
  await sh("seq -f 'ligne é 日本 %g' 5000 >/tmp/long.txt");
  const { run } = await submit("PS1='$ ' bash --norc", { tty: size });
  onTestFinished(() => run.remove({ kill: true, graceMs: 0 }));
  const early = watch(run.attach(), size);
  const type = (keys) => early.child.stdin.write(keys);
  type("seq 30000; vim.tiny -N -u NONE -c 'set mouse=a ls=2 nu' /tmp/long.txt\n");
  await early.shows(/1 ligne é 日本 1\n/);
  type("\x06".repeat(40) + "ichanged \x1b");
  await early.shows(/changed ligne/);

  const late = watch(run.attach({ from: "now" }), size);
  await agree(late, early);
  expect(late.screen()).toMatchObject({ type: "alternate", modes: { applicationCursorKeysMode: true } });
  expect(late.bytes() * 20).toBeLessThan(early.bytes());

  // This one starts from the drawing that was kept for the last.
  const smaller = { cols: 60, rows: 15 };
  for (const { terminal } of [early, late]) terminal.resize(smaller.cols, smaller.rows);
  const third = watch(run.attach({ from: "now", tty: smaller }), smaller);
  type("G");
  await third.shows(/5000 ligne/);
  await agree(third, early);
  type(":q!\r");
  await third.shows(/30000\n.*\$/s);
  expect(third.screen().type).toBe("normal");
});

test("so does one that joins top", async () => {
  const [{ submit }, size] = [await sharedRuns(DEBIAN), { cols: 100, rows: 30 }];
  const { run } = await submit("top -d 0.05", { tty: size });
  onTestFinished(() => run.remove({ kill: true }));
  const early = watch(run.attach(), size);
  await eventually(early.bytes).toBeGreaterThan(30_000);
  const late = watch(run.attach({ from: "now" }), size);
  await late.shows(/load average[^]*COMMAND/);
  early.child.stdin.write("d600\r");
  await agree(late, early);
});

test("the recipe's MCP server keeps its state through cut connections, and for the next process", async (context) => {
  const { runtime, another, handle, cloud } = await privateSandbox(context, { image: DEBIAN });
  const entry = createRequire(import.meta.url).resolve("@modelcontextprotocol/server-sequential-thinking/dist/index.js");
  const { outputFiles: [bundle] } = await build({ entryPoints: [entry], bundle: true, platform: "node", format: "esm", write: false });
  const libraries = execFileSync("ldd", [process.execPath], { encoding: "utf8" }).match(/\/\S+\/libstdc\S+/g) ?? [];
  const files = [
    ...libraries.map((path) => ({ source: path, destination: path })),
    { source: process.execPath, destination: "/usr/local/bin/node" },
    { source: Buffer.from(bundle.contents), destination: "/usr/local/bin/mcp-server-sequential-thinking" },
    { source: Buffer.from('{"type":"module","version":"1"}'), destination: "/usr/local/bin/package.json" },
  ];
  await runtime.uploadBundle(handle, { files, mode: 0o755 });

  class CutClient extends Client {
    async callTool(...args) {
      const [result] = await Promise.all([super.callTool(...args), cloud.cutConnections()]);
      return result;
    }
  }
  const lengths = [];
  for (let turn = 0; turn < 3; turn++) {
    const [printed] = await runBlock("docs/attaching.md", 2, { runtime: another(), handle, Client: CutClient, StdioServerTransport, randomInt });
    lengths.push(printed.thoughtHistoryLength);
  }
  expect(lengths).toEqual([1, 2, 3]);
});

/** It answers a first call only once a second has come. */
const SLOW_SERVER = `#!/usr/bin/python3
import json, sys
def answer(request, result):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
calls = []
for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        answer(request, {**request["params"], "serverInfo": {"name": "slow", "version": "1"}, "capabilities": {"tools": {}}})
    elif request["method"] == "tools/call":
        calls.append(request)
        if len(calls) == 2:
            for number, call in enumerate(calls, 1):
                answer(call, {"content": [], "structuredContent": {"call": number}})
`;

test("the recipe's client does not take the late answer to an earlier one", async (context) => {
  const { runtime, another, handle } = await privateSandbox(context, { image: DEBIAN });
  await runtime.uploadFile(handle, Buffer.from(SLOW_SERVER), "/usr/local/bin/mcp-server-sequential-thinking", { mode: 0o755 });
  class LeavingClient extends Client {
    async callTool(...args) {
      super.callTool(...args).catch(() => {});
      return await sleep(100, {});
    }
  }
  const runWith = (Client) => runBlock("docs/attaching.md", 2, { runtime: another(), handle, Client, StdioServerTransport, randomInt });
  await runWith(LeavingClient);
  expect(await runWith(Client)).toEqual([{ call: 2 }]);
});

test("input that is written in the middle of an outage arrives after it", async (context) => {
  const { cloud, runtime, handle } = await privateSandbox(context, { connectTimeoutMs: 300 });
  await runtime.startExec(handle, "cat", { sessionId: "cat", interactive: true });
  const child = runtime.getRun(handle, "cat").attach();
  await child.write("before ");
  await cloud.fault({ route: "agent", action: "status", status: 503, times: Infinity });
  await cloud.cutConnections();
  await sleep(200);
  child.stdin.end("during");
  const echoed = text(child.stdout);
  await sleep(2500);
  await cloud.clearFaults();
  expect([await echoed, await child.wait()]).toEqual(["before during", { exitCode: 0, signal: null }]);
});
