// What a launch leaves when its process is killed, and that another process can clear it away.

import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { vmPids } from "../support/faults";
import { eventually } from "../support/observe";
import { newRuntime, startProcess, unique } from "../support/sandboxes";

const folderOf = (name) => join(process.env.MSB_HOME, "sandboxes", name);

describe("a launcher that is killed", () => {
  const runtime = newRuntime();
  const labels = { crashed: unique() };
  const names = Object.fromEntries(["pulling", "formatting", "booting", "bootingDetached", "up", "upDetached"].map((stage) => [stage, unique(stage)]));
  const findAll = () => runtime.findAllByLabels(labels, { states: null, owned: true });
  const stateOf = async (name) => (await runtime.getById(name))?.state;

  afterAll(async () => {
    for (const handle of await findAll()) await runtime.destroy(handle);
  });

  // One process has a launch at each stage when it dies, since a process and a boot are both costly.
  test("dies with a launch at each stage", async () => {
    const silentRegistry = createServer((socket) => socket.on("error", () => {}).resume()).listen(0, "127.0.0.1");
    await once(silentRegistry, "listening");
    onTestFinished(() => void silentRegistry.close());
    const isPulling = once(silentRegistry, "connection");

    const { child, output } = startProcess(
      `import { existsSync } from "node:fs";
      const { names, labels, image, folders } = input;
      const runtime = newRuntime();
      function blockUntil(path) {
        for (const began = Date.now(); !existsSync(path); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5)) {
          if (Date.now() - began > 60_000) throw new Error(path + " never appeared");
        }
      }
      await Promise.all([runtime.launch({ name: names.up, labels }), runtime.launchDetached({ name: names.upDetached, labels })]);
      runtime.launch({ name: names.pulling, labels, image });
      await process.stdin.toArray();
      runtime.launch({ name: names.booting, labels });
      runtime.launchDetached({ name: names.bootingDetached, labels });
      for (const stage of ["booting", "bootingDetached"]) blockUntil(folders[stage] + "/logs/runtime.log");
      runtime.launch({ name: names.formatting, labels });
      blockUntil(folders.formatting);
      process.kill(process.pid, "SIGKILL");`,
      {
        names,
        labels,
        image: `127.0.0.1:${silentRegistry.address().port}/never:1`,
        folders: Object.fromEntries(Object.entries(names).map(([stage, name]) => [stage, folderOf(name)])),
      },
    );
    void isPulling.then(() => child.stdin.end());
    expect(await once(child, "exit"), output.stderr).toEqual([null, "SIGKILL"]);
  });

  test("leaves nothing of a launch that was pulling its image", async () => {
    expect(await runtime.getById(names.pulling)).toBeNull();
    expect(existsSync(folderOf(names.pulling))).toBe(false);
  });

  test.each(["booting", "up"])("leaves an attached sandbox that was %s stopped, with its record", async (stage) => {
    await eventually(() => vmPids(names[stage])).toEqual([]);
    expect(await stateOf(names[stage])).toBe("STOPPED");
  });

  test("leaves a detached sandbox that was up running", async () => {
    expect(await stateOf(names.upDetached)).toBe("STARTED");
    expect(await runtime.exec({ id: names.upDetached }, "echo alive")).toEqual({ output: "alive\n", exitCode: 0 });
  });

  test("leaves what another process can find by label and destroy", async () => {
    const found = await findAll();
    expect(found.map(({ id }) => id)).toEqual(expect.arrayContaining([names.booting, names.bootingDetached, names.up, names.upDetached]));
    for (const handle of found) await runtime.destroy(handle);
    expect(await findAll()).toEqual([]);
    // A record and a folder are all that can hold a name.
    for (const { id } of found) expect([id, vmPids(id), existsSync(folderOf(id))]).toEqual([id, [], false]);
  });

  test("leaves no name blocked, though it had made a folder and no record", async () => {
    const handle = await runtime.launch({ name: names.formatting, labels });
    expect((await runtime.exec(handle, "true")).exitCode).toBe(0);
  });
});
