// Who owns an uploaded file and may use it, on Debian with a user who is not root.

import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { outputOf } from "../support/observe";
import { DEBIAN, newRuntime, rejectionOf, sharedSandbox, tempFolder, unique } from "../support/sandboxes";

const SCRIPT = Buffer.from("#!/bin/sh\necho ran\n");

async function debian(runtimeOptions?) {
  const { handle } = await sharedSandbox(DEBIAN);
  const runtime = newRuntime(runtimeOptions);
  const sh = (command) => outputOf({ runtime, handle }, command);
  const name = unique();
  const top = `/home/agent/${name}`;
  const listing = async () => (await sh(`find ${top} -printf '%P %m %U:%G\\n' | sort`)).trim().split("\n");
  return { runtime, handle, sh, name, top, listing };
}

function hostScript(mode) {
  const path = join(tempFolder(), "script");
  writeFileSync(path, SCRIPT);
  chmodSync(path, mode);
  return path;
}

describe("mode and owner", () => {
  test.each([
    [0o750, "agent", "750 1000:1000"],
    ["755", 1000, "755 1000:1000"],
    ["0700", "1000:0", "700 1000:0"],
  ])("%o and %o make a script that the user can edit and run", async (mode, owner, expected) => {
    const { runtime, handle, sh, top, listing } = await debian();
    await runtime.uploadFile(handle, SCRIPT, `${top}/bin/run`, { mode, owner });
    const ids = expected.split(" ")[1];
    expect(await listing()).toEqual([`755 ${ids}`, `bin 755 ${ids}`, `bin/run ${expected}`]);
    expect(await sh(`echo 'echo edited' >>${top}/bin/run; ${top}/bin/run`)).toBe("ran\nedited\n");
  });

  test("apply to a file that exists, and not to a folder that does", async () => {
    const { runtime, handle, top, listing } = await debian();
    await runtime.uploadFile(handle, SCRIPT, `${top}/file`, { owner: 0 });
    await runtime.uploadFile(handle, SCRIPT, `${top}/file`, { mode: 0o666, owner: "agent" });
    expect(await listing()).toEqual(["755 0:0", "file 666 1000:1000"]);
  });

  test("of a bundle are for the files that give none, large or small", async () => {
    const { runtime, handle, top, listing } = await debian();
    const files = [
      ...["a", "b", "c", "d/e"].map((path) => ({ source: SCRIPT, destination: `${top}/${path}` })),
      { source: SCRIPT, destination: `${top}/own-mode`, mode: 0o400 },
      { source: SCRIPT, destination: `${top}/own-owner`, owner: "root" },
      { source: Buffer.alloc(200_000), destination: `${top}/z/large` },
    ];
    await runtime.uploadBundle(handle, { files, mode: 0o770, owner: "agent" });
    const agents = (...entries) => entries.map((entry) => `${entry} 1000:1000`);
    expect(await listing()).toEqual([
      ...agents("755", "a 770", "b 770", "c 770", "d 755", "d/e 770", "own-mode 400"),
      "own-owner 770 0:0",
      ...agents("z 755", "z/large 770"),
    ]);
  });

  test.each([
    ["mode", { mode: 755 }],
    ["mode", { mode: "rwx" }],
    ["mode", { mode: -1 }],
    ["owner", { owner: "nobody-at-all" }],
    ["owner", { owner: "" }],
  ])("a bad %s is named, and nothing is written: %o", async (field, options) => {
    const { runtime, handle, sh, top } = await debian();
    expect(await rejectionOf(runtime.uploadFile(handle, SCRIPT, `${top}/file`, options))).toMatchObject({ code: "invalidArgument", field: expect.stringContaining(field) });
    await sh(`test ! -e ${top}`);
  });
});

describe("filesAsUser", () => {
  test("false, a new file is root's, has the default mode, and a relative path starts at /", async () => {
    const { runtime, handle, sh, name } = await debian({ filesAsUser: false });
    await runtime.uploadFile(handle, hostScript(0o755), name);
    expect(await sh(`stat -c '%a %U' /${name}`)).toBe("644 root\n");
  });

  test("by default every call starts at the workdir, and makes the user's files with the host's modes", async () => {
    const { runtime, handle, name, listing } = await debian();
    const source = hostScript(0o751);
    await runtime.uploadFile(handle, source, `${name}/file`);
    await runtime.uploadFile(handle, source, `./${name}/given`, { mode: 0o600 });
    await runtime.uploadBundle(handle, { files: [source, SCRIPT, source].map((each, index) => ({ source: each, destination: `${name}/bundle/${index}` })) });
    await runtime.uploadDirectory(handle, join(source, ".."), `${name}/tree`);
    const expected = ["755", "bundle 755", "bundle/0 751", "bundle/1 644", "bundle/2 751", "file 751", "given 600", "tree 700", "tree/script 751"];
    expect(await listing()).toEqual(expected.map((entry) => `${entry} 1000:1000`));

    const copy = tempFolder();
    await runtime.downloadDirectory(handle, `${name}/tree`, copy);
    await runtime.downloadFile(handle, `${name}/file`, join(copy, "file"));
    for (const content of [await runtime.downloadFile(handle, `${name}/file`), readFileSync(join(copy, "file")), readFileSync(join(copy, "script"))]) {
      expect(content).toEqual(SCRIPT);
    }
  });

  test("the handle's workdir goes first, as for a command, and a file that exists keeps its owner", async () => {
    const { runtime, handle, top, listing } = await debian();
    await runtime.uploadFile(handle, SCRIPT, `${top}/roots`, { owner: 0 });
    for (const path of ["roots", "new"]) await runtime.uploadFile({ ...handle, workdir: top }, SCRIPT, path);
    expect(await listing()).toEqual(["755 0:0", "new 644 1000:1000", "roots 644 0:0"]);
  });
});
