import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { CLI, relaySandbox } from "../support/cli";
import { eventually, outputOf, untilExists } from "../support/observe";
import { counts, labels as poolLabels, poolOn } from "../support/pools";
import { privateCloud } from "../support/private-cloud";
import { DEBIAN, startProcess, tempFolder } from "../support/sandboxes";

async function operator(context) {
  const started = await privateCloud(context, { image: DEBIAN });
  const { cloud, runtime } = started;
  const [backend, env] = [["--url", cloud.url], { MSB_API_KEY: cloud.apiKey }];
  const handle = await runtime.launch({ name: "box", labels: { team: "a=b" } });
  const start = (sessionId, command, options) => runtime.startScript(handle, { sessionId, command, ...options }).then(() => runtime.getRun(handle, sessionId));
  return { ...started, handle, start, backend, env, cli: (...args) => relaySandbox([...backend, ...args], env) };
}

const rowsOf = ({ stdout }) => stdout.trimEnd().split("\n").map((line) => line.split(/ {2,}/));

describe.concurrent("relay-sandbox", () => {
  test("ls shows age, lease and live runs, filters by label, and escapes what a label says", async (context) => {
    const { runtime, handle, start, cli } = await operator(context);
    await runtime.stop(await runtime.launch({ name: "off", labels: { note: "\x1b[2J\n\x9b\u202e" } }));
    await (await start("done", "true")).wait();
    await start("live", "sleep 600");
    const age = expect.stringMatching(/^\d+s$/);
    expect(rowsOf(await cli("ls"))).toEqual([
      ["NAME", "STATE", "AGE", "TIME LEFT", "POOL", "VERSION", "STAGE", "LEASE", "LIVE RUNS", "LABELS"],
      ["off", "stopped", age, "-", "-", "-", "-", "-", "-", String.raw`note=\u001b[2J\n\u009b\u202e`],
      ["box", "started", age, "-", "-", "-", "-", "free", "1", "team=a=b"],
    ]);
    expect((await cli("ls", "--json")).stdout).toMatch(/^[ -~]+\n$/);

    const lease = await runtime.acquireLeaseById(handle.id, { ttlMs: 600_000 });
    expect(rowsOf(await cli("ls", "--label", "team=a=b"))[1][7]).toMatch(/^#1, (9m\d+|10m0)s left$/);
    await lease.tieToRun("live");
    expect(JSON.parse((await cli("ls", "--json", "--label=team=a=b")).stdout)).toEqual([
      { name: "box", state: "STARTED", createdAt: expect.any(String), labels: { team: "a=b" }, member: null, endsAt: null, lease: { token: 1, expiresAt: null }, liveRuns: ["live"] },
    ]);
  });

  test("ls shows each sandbox's pool, true stage and time left", async (context) => {
    const { cloud, pool } = await poolOn(context, { size: 2, version: "v2", launch: { maxDurationSeconds: 7200, lifetimeMs: 600_000 } });
    await pool.acquire();
    await eventually(() => pool.stats()).toEqual(counts(1, 1));
    const crash = `newRuntime({ backend: input.backend }).createPool({ labels: input.labels, size: 1, ttlMs: 1000, setup: () => process.kill(process.pid, "SIGKILL") });`;
    await startProcess(crash, { backend: cloud.backend, labels: poolLabels }, { context }).ended;
    const ls = async (...args) => rowsOf(await relaySandbox(["--url", cloud.url, "ls", ...args], { MSB_API_KEY: cloud.apiKey })).slice(1);
    const byStage = async () => (await ls()).map((cells) => cells.slice(3, 8)).sort((one, other) => one[3].localeCompare(other[3]));
    const id = expect.stringMatching(/^[\da-f]{16}$/);
    await eventually(byStage).toEqual([
      ["-", id, "-", "failed", "-"],
      [expect.stringMatching(/^\d+m\d+s$/), id, "v2", "leased", expect.stringMatching(/^#/)],
      [expect.stringMatching(/^[12]h\d+m$/), id, "v2", "ready", "free"],
    ]);
    expect(await ls("--pool", (await byStage())[0][1])).toHaveLength(1);
  });

  test("rm asks first, and spares what is leased unless it is forced", async (context) => {
    const { cloud, runtime, pool } = await poolOn(context, { size: 2 });
    const member = (await pool.acquire()).handle.id;
    await eventually(() => pool.stats()).toEqual(counts(1, 1));
    await pool.close();
    for (const name of ["free", "held", "off"]) await runtime.launch({ name, labels: name === "free" ? {} : poolLabels });
    await runtime.acquireLeaseById("held", { ttlMs: 600_000 });
    await runtime.stop({ id: "off" });
    const rm = (args, input?) => relaySandbox(["--url", cloud.url, "rm", ...args], { MSB_API_KEY: cloud.apiKey }, input);
    const left = async () => (await cloud.sandboxes()).map(({ name }) => name).sort();

    for (const answer of ["", "n\n", "yesterday\n"]) expect(await rm(["free"], answer)).toMatchObject({ code: 1, stderr: expect.stringMatching(/free\n.*\[y\/N\].*Nothing was removed/s) });
    for (const args of [["--yes"], ["free", "--label", "pool=ci", "--yes"]]) expect(await rm(args)).toMatchObject({ code: 2 });
    expect(await rm(["free", "typo", "--yes"])).toMatchObject({ code: 127 });
    expect(await left()).toHaveLength(5);
    expect(await rm(["free"], " Y\r\n")).toMatchObject({ code: 0, stdout: "free\n" });

    const some = await rm(["--label", "pool=ci", "--yes", "--json"]);
    expect([some.code, await left()]).toEqual([1, ["held", member]]);
    expect(JSON.parse(some.stdout)).toEqual(expect.arrayContaining([{ name: "off", removed: true }, { name: "held", removed: false, reason: "leased" }]));
    expect([(await rm(["held", member, "--force", "-y"])).code, await left()]).toEqual([0, []]);
    await expect(runtime.destroyUnlessLeased({ id: member })).rejects.toMatchObject({ code: "sandboxNotOwned" });
  });

  async function labelled(context, fleet) {
    const { cloud } = await privateCloud(context);
    const cli = (...args) => relaySandbox(["--url", cloud.url, ...args], { MSB_API_KEY: cloud.apiKey });
    for (const [prefix, labels] of Object.entries(fleet)) await cloud.seed(1, labels, { prefix: `${prefix}-`, status: "stopped" });
    async function found(...args) {
      const listed = await cli("ls", ...args);
      expect(listed).toMatchObject({ code: 0, stderr: "" });
      return rowsOf(listed).slice(1).map(([name]) => name.split("-")[0]).sort();
    }
    return { cli, found };
  }

  test("--label takes several labels with commas, and a value that holds one", async (context) => {
    const { cli, found } = await labelled(context, {
      both: { a: "1", b: "2" },
      half: { a: "1", b: "3" },
      note: { a: "1", note: "x,y" },
      one: { selector: "a=1,b=2" },
      two: { selector: "a=1", b: "2" },
      twice: { c: "1,c=2" },
    });
    for (const words of [["a=1,b=2"], ["b=2, a=1"], ["a=1,", "b=2"], ["a=1,", "--label", "b=2"]]) expect(await found("--label", ...words)).toEqual(["both"]);
    expect(await found("--label=a=1,", "b=2")).toEqual(["both"]);
    for (const labels of ["note=x,y", "note=x,y,a=1", "a=1,note=x,y"]) expect(await found("--label", labels)).toEqual(["note"]);
    expect(await found("--label", "selector=a=1,b=2")).toEqual(["one", "two"]);
    expect(await found("--label", "c=1,c=2")).toEqual(["twice"]);
    expect(await found("--label", "a=1,b=4")).toEqual([]);
    for (const words of [["b=2,b=3"], ["b=2", "--label", "b=3"]]) {
      expect(await cli("ls", "--label", ...words)).toMatchObject({ code: 2, stderr: expect.stringContaining('gives "b" two values') });
    }
  });

  test("--label finds each sandbox by the cell that ls prints for it", async (context) => {
    const { cli, found } = await labelled(context, {
      controls: { a: "line\n\u202e", path: String.raw`C:\new` },
      commas: { a: "x, y=z,", "b,c": "", d: "1" },
      json: { a: String.raw`"\u0000"`, b: String.raw`"\ud800"` },
      sign: { "a=b": "c" },
      spaces: { " a": "1", b: "2 " },
    });
    const rows = rowsOf(await cli("ls")).slice(1);
    expect(rows).toHaveLength(5);
    for (const row of rows) expect(await found("--label", row.at(-1))).toEqual([row[0].split("-")[0]]);
  });

  test("logs and kill take a session id as runs prints it, unless a run has that very id", async (context) => {
    const { start, cli } = await operator(context);
    await (await start("bell\x07", "echo rung")).wait();
    await start("spaced ", "sleep 600");
    const [bell, spaced] = rowsOf(await cli("runs", "box")).slice(1).map(([id]) => id).sort();
    expect(await cli("logs", "box", bell)).toMatchObject({ code: 0, stdout: "rung\n" });
    expect(await cli("kill", "box", spaced)).toMatchObject({ code: 0, stdout: "killed\n" });
    await (await start(bell, "echo literal")).wait();
    expect((await cli("logs", "box", bell)).stdout).toBe("literal\n");
  });

  test("ls lists a sandbox that cannot be asked, and says so", async (context) => {
    const { cloud, cli } = await operator(context);
    await cloud.fault({ route: "agent", action: "status", status: 403, times: Infinity });
    const listed = await cli("ls");
    expect([listed.code, rowsOf(listed)[1].slice(3, 9), listed.stderr]).toEqual([1, ["?", "-", "-", "-", "?", "?"], expect.stringContaining("box: ")]);
  });

  test("runs, logs and kill", async (context) => {
    const sandbox = await operator(context);
    const { start, cli } = sandbox;
    await (await start("first\x07", "printf 'a\\033'\nexit 3", { user: "root" })).wait();
    await start("-second", `echo out; echo err >&2; ${untilExists("/tmp/go")}; echo end; exit 5`, { separateStderr: true });
    await start("third", "sleep 600");
    const [time, took] = [expect.stringMatching(/^\d{4}-.*:\d\dZ$/), expect.stringMatching(/^\d+s$/)];
    expect(rowsOf(await cli("runs", "box"))).toEqual([
      ["RUN", "STATE", "STARTED", "DURATION", "COMMAND"],
      [String.raw`first\u0007`, "exited (3)", time, took, String.raw`printf 'a\033'\nexit 3`],
      ["-second", "running", time, took, expect.stringContaining("echo out")],
      ["third", "running", time, took, "sleep 600"],
    ]);
    expect(await cli("logs", "box", "first\x07")).toEqual({ code: 0, stdout: "a\x1b", stderr: "" });

    const following = cli("logs", "--follow", "box", "--", "-second");
    await outputOf(sandbox, ": >/tmp/go");
    expect(await following).toEqual({ code: 5, stdout: "out\nend\n", stderr: "err\n" });
    expect(await cli("kill", "box", "third")).toEqual({ code: 0, stdout: "killed\n", stderr: "" });
    expect(await cli("logs", "box", "third", "-f", "--json")).toMatchObject({ code: 143, stdout: '{"exitCode":143,"reason":"killed"}\n' });
  });

  test("each kind of failure has its exit code", async (context) => {
    const sandbox = await operator(context);
    const { runtime, handle, start, cli } = sandbox;
    await outputOf(sandbox, `kill -9 ${(await (await start("lost", "sleep 600")).status()).commandId}`);
    const calls = [["runs", "absent"], ["logs", "box", "absent"], ["kill", "box", "absent"], ["logs", "box", "lost", "-f"], ["shell", "box"]];
    expect(await Promise.all(calls.map(async (args) => (await cli(...args)).code))).toEqual([127, 127, 127, 126, 2]);
    await runtime.stop(handle);
    const { code, stdout } = await cli("runs", "box", "--json");
    expect([code, JSON.parse(stdout).error.code]).toEqual([125, "sandboxNotRunning"]);
  });

  test("logs ends quietly when its reader has had enough", async (context) => {
    const { start, backend, env } = await operator(context);
    await start("long", "seq 2000000");
    const child = spawn(CLI, ["logs", "-f", "box", "long", ...backend], { env: { ...process.env, ...env } });
    await once(child.stdout, "data");
    child.stdout.destroy();
    expect(await Promise.all([child.stderr.toArray(), once(child, "exit")])).toEqual([[], [141, null]]);
  });

  test.for([["exit", 7], ["term", 143], ["cut", 125]])("shell passes on keys and sizes, and restores the terminal after %s", async ([ending, code], context) => {
    const { cloud, backend, env } = await operator(context);
    const terminal = spawn("python3", [fileURLToPath(new URL("../support/terminal.py", import.meta.url)), ending, CLI, "shell", "box", ...backend], { env: { ...process.env, ...env } });
    if (ending === "cut") terminal.stderr.once("data", () => cloud.cutConnections());
    expect(await json(terminal.stdout)).toEqual({ code, wasRaw: true, isRestored: true });
  });

  test.for([["exit", 7, "exited"], ["escape", 0, "running"], ["escape-in-outage", 0, "running"]])("attach lends its terminal to a run, until %s", async ([ending, code, state], context) => {
    const { cloud, runtime, handle, backend, env } = await operator(context);
    await runtime.startExec(handle, "sh -i", { sessionId: "term", tty: { cols: 20, rows: 5 } });
    const terminal = spawn("python3", [fileURLToPath(new URL("../support/terminal.py", import.meta.url)), ending, CLI, "attach", "box", "term", ...backend], { env: { ...process.env, ...env } });
    if (ending === "escape-in-outage") {
      await once(terminal.stderr, "data");
      await cloud.fault({ route: "agent", action: "status", status: 503, times: Infinity });
      await cloud.cutConnections();
      terminal.stdin.write("\n");
    }
    expect(await json(terminal.stdout)).toEqual({ code, wasRaw: true, isRestored: true });
    await cloud.clearFaults();
    expect(await runtime.getRun(handle, "term").status()).toMatchObject({ state });
  });

  test.for([
    ["", "Give a command"], ["lst --backend local", 'no command "lst"'], ["ls", "Give one of"], ["ls --backend cloud", "--profile NAME"],
    ["ls --backend local --profile a", "Give one of"], ["ls --url http://127.0.0.1:1", "MSB_API_KEY"], ["runs --backend local", "takes SANDBOX"],
    ["ls --follow --backend local", "has no --follow"], ["ls --labels a --backend local", "--labels"], ["ls --label a --backend local", "KEY=VALUE"],
  ])("refuses `%s`", async ([line, words]) => {
    expect(await relaySandbox(line.split(" ").filter(Boolean), { MSB_BACKEND: "local" })).toEqual({ code: 2, stdout: "", stderr: expect.stringContaining(words) });
  });

  test("--help needs no addon, and doctor says how to get one", async () => {
    const env = { MICROSANDBOX_ADDON_PATH: "/absent.node" };
    expect(await relaySandbox(["ls", "--help"], env)).toMatchObject({ code: 0, stdout: expect.stringContaining("Exit codes") });
    expect(await relaySandbox(["doctor", "--backend=local"], env)).toMatchObject({ code: 1, stdout: expect.stringMatching(/addon +FAILED.*Unset MICROSANDBOX_ADDON_PATH/) });
  });

  test("doctor tries a key or a profile, and shows no key", async (context) => {
    const [{ cloud }, home] = [await privateCloud(context), tempFolder(context)];
    writeFileSync(join(home, "config.json"), JSON.stringify({ profiles: { ci: { backend: "cloud", url: cloud.url, api_key_ref: "env:KEY" } } }));
    expect(await relaySandbox(["doctor", "--profile", "ci"], { MSB_HOME: home, KEY: cloud.apiKey })).toMatchObject({ code: 0, stdout: expect.stringMatching(/credentials +ok/) });
    expect(await relaySandbox(["doctor", "--url", cloud.url], { MSB_API_KEY: "hunter2" })).toMatchObject({ code: 1, stdout: expect.stringMatching(/^(?!.*hunter2).*credentials +FAILED.*Check that the API key/s) });
    expect((await cloud.requests()).http.map(({ method }) => method)).toEqual(["GET", "GET"]);
  });

  test("doctor finds a wrong msb and a damaged home, and changes nothing", async (context) => {
    const folder = tempFolder(context);
    const [home, msb] = [join(folder, "home"), join(folder, "msb")];
    writeFileSync(msb, "#!/bin/sh\necho msb 0.7.1\n");
    chmodSync(msb, 0o755);
    const everything = () => readdirSync(folder, { recursive: true }).map((path) => [path, statSync(join(folder, path)).mtimeMs]);
    async function doctor(env?) {
      const before = everything();
      const { stdout } = await relaySandbox(["doctor", "--backend", "local", "--home", home, "--json"], env);
      expect(everything()).toEqual(before);
      return Object.fromEntries(JSON.parse(stdout).map(({ check, ok, message }) => [check, ok || message]));
    }
    expect(await doctor({ MSB_PATH: msb })).toMatchObject({ addon: true, msb: expect.stringMatching(/0\.7\.1.*npm install/), virtualization: expect.anything(), home: true });
    expect((await relaySandbox(["ls", "--backend", "local", "--home", home])).code).toBe(2);
    await relaySandbox(["ls", "--backend", "local"], { MSB_HOME: home });
    expect(await doctor()).toMatchObject({ msb: true, home: true });
    for (const file of readdirSync(join(home, "db"))) writeFileSync(join(home, "db", file), "damaged ".repeat(1000));
    expect((await doctor()).home).toContain("Restore the `db` folder");
  });
});
