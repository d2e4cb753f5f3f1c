// The local home. Nothing here boots, so its records are written by hand.

import { execFileSync, spawn } from "node:child_process";
import { chmodSync, existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { describe, expect, onTestFinished, test } from "vitest";
import { tempFolder } from "../support/sandboxes";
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
