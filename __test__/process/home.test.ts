// The local home. Nothing here boots, so its records are written by hand.

import { execFileSync, spawn } from "node:child_process";
import { chmodSync, existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { describe, expect, onTestFinished, test } from "vitest";
import { ensureMsb } from "../../testbed/setup.mjs";
import { inAnotherProcess, tempFolder } from "../support/sandboxes";
import { sql } from "../support/home";

const runtimeAt = (home, options?) => new MicrosandboxRuntime({ backend: "local", image: "any", homeDir: "/root", home, ...options });

async function newHome() {
  const home = join(tempFolder(), "home");
  expect(await runtimeAt(home).countByLabels({})).toBe(0);
  return home;
}

describe("a dead sandbox whose pid another process now has", () => {
  async function withStranger() {
    const [home, stranger] = [await newHome(), spawn("sleep", ["600"])];
    onTestFinished(() => void stranger.kill());
    sql(home, "INSERT INTO sandbox (id, name, config, status) VALUES (1, 'dead', '{}', 'Running')");
    sql(home, `INSERT INTO run (sandbox_id, pid, status) VALUES (1, ${stranger.pid}, 'Running')`);
    const isAlive = () => /^[RS]/.test(execFileSync("ps", ["-o", "stat=", "-p", `${stranger.pid}`], { encoding: "utf8" }));
    return { runtime: runtimeAt(home), isAlive };
  }

  test("is not started, to any of several lookups at once", async () => {
    const { runtime } = await withStranger();
    const lookups = Array.from({ length: 8 }, (_, index) => (index % 2 ? runtime.getById("dead") : runtime.findByLabels({}, { states: null })));
    expect((await Promise.all(lookups)).map(({ state }) => state)).toEqual(Array(8).fill("STOPPED"));
  });

  test.each(["stop", "destroy"])("%s leaves that process alone", async (method) => {
    const { runtime, isAlive } = await withStranger();
    await runtime[method](await runtime.getById("dead", { owned: true }));
    expect([isAlive(), await runtime.countByLabels({}, { states: null })]).toEqual([true, method === "stop" ? 1 : 0]);
  });
});

test("a listing has the sandboxes with every label, newest first, as getById gives them", async () => {
  const home = await newHome();
  const odd = `é "$.a[0]" '); --`;
  const fleet = { a: { x: "1", [odd]: odd }, b: { x: "1" }, c: { x: "01", [odd]: odd }, d: { x: "1", [odd]: odd, y: "" }, e: {} };
  const quoted = (text) => `'${text.replaceAll("'", "''")}'`;
  for (const [index, [name, labels]] of Object.entries(fleet).entries()) {
    sql(home, `INSERT INTO sandbox (id, name, config, status, created_at) VALUES (${index + 8}, '${name}', '{}', 'Stopped', '2026-01-0${index + 1} 10:00:00.125')`);
    for (const pair of Object.entries(labels)) sql(home, `INSERT INTO sandbox_labels (sandbox_id, key, value) VALUES (${index + 8}, ${pair.map(quoted)})`);
  }
  const runtime = runtimeAt(home);
  for (const [labels, names] of [[{}, "edcba"], [{ x: "1" }, "dba"], [{ x: "1", [odd]: odd }, "da"], [{ y: "" }, "d"], [{ x: "1", z: "1" }, ""]]) {
    const expected = await Promise.all([...names].map((name) => runtime.getById(name)));
    for (const pageSize of [1, 2, 100]) expect(await runtime.findAllByLabels(labels, { states: null, pageSize })).toStrictEqual(expected);
  }
  await runtime.destroy(await runtime.findByLabels({}, { states: null, owned: true }));
  expect(await runtime.getById("e")).toBeNull();
});

test("the database is kept from other users, also in a home that was open to them", async () => {
  const home = await newHome();
  const mode = () => statSync(join(home, "db")).mode & 0o777;
  expect(mode()).toBe(0o700);
  chmodSync(join(home, "db"), 0o755);
  await runtimeAt(home).getById("any");
  expect(mode()).toBe(0o700);
});

describe("every user of a home sees the same records", () => {
  const PRELUDE = `
    import { execFileSync } from "node:child_process";
    import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
    const options = { backend: "local", image: "any", homeDir: "/root" };
    const ours = new MicrosandboxRuntime(options);
    const msb = (...args) => execFileSync(input, args, { encoding: "utf8" });
    // The last to close a database removes its log, if no lock shows that another has it open.
    const openAndClose = () => execFileSync("python3", ["-c", "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('SELECT 1 FROM volume').fetchall(); db.close()", process.env.MSB_HOME + "/db/msb.db"]);
    const names = async (listing) => (await listing).map(({ name }) => name).sort().join();
    const elsewhere = () => names(JSON.parse(msb("volume", "ls", "--format", "json")));`;
  const outputOf = (body) => inAnotherProcess(PRELUDE + body, ensureMsb(), { env: { MSB_HOME: join(tempFolder(), "home") }, nodeFlags: ["--expose-gc"] });

  test("after diagnose() in a process that has it open", async () => {
    const output = await outputOf(`
      for (const name of ["a", "b"]) msb("volume", "create", name);
      await ours.listVolumes();
      await ours.diagnose();
      openAndClose();
      await ours.removeVolume("a");
      msb("volume", "create", "c");
      console.log(await names(ours.listVolumes()), await elsewhere());`);
    expect(output).toBe("b,c b,c\n");
  });

  test.each([
    ["we open it first, and the SDK closes it", "await ours.listVolumes(); await sdk.withDefaultBackend('local', () => sdk.Volume.list());"],
    ["the SDK opens it first, and we close it", "await sdk.Volume.list(); await ours.diagnose(); await useAndDrop();"],
  ])("with the npm SDK in the same process, when %s", async (_, opening) => {
    const output = await outputOf(`
      const sdk = await import("microsandbox");
      async function useAndDrop() {
        await new MicrosandboxRuntime(options).listVolumes();
        for (const _ of [1, 2, 3]) await new Promise((resolve) => setTimeout(resolve, 100)).then(gc);
      }
      for (const name of ["a", "b"]) msb("volume", "create", name);
      ${opening}
      await new Promise((resolve) => setTimeout(resolve, 300));
      openAndClose();
      await ours.removeVolume("a");
      msb("volume", "create", "c");
      await sdk.Volume.builder("d").create();
      console.log(await names(ours.listVolumes()), await names(sdk.Volume.list()), await elsewhere());`);
    expect(output).toBe("b,c,d b,c,d b,c,d\n");
  });
});

test("a home that a newer msb has migrated is named, with the option that leads elsewhere", async () => {
  const home = await newHome();
  sql(home, "INSERT INTO seaql_migrations (version, applied_at) VALUES ('m29990101_000001_future', 1)");
  await expect(runtimeAt(home).getById("any")).rejects.toThrow(new RegExp(`schema is newer.*${home}.*\`home\` option`));
});

test.each([
  ["the cloud", { backend: { kind: "cloud", url: "http://127.0.0.1:1", apiKey: "key" } }],
  ["an injected sdk", { sdk: {} }],
])("home is refused with %s", async (_, options) => {
  const home = join(tempFolder(), "home");
  await expect(runtimeAt(home, options).getById("any")).rejects.toMatchObject({ code: "unsupported", feature: "home" });
  expect(existsSync(home)).toBe(false);
});
