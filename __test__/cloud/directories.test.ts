// Bundles and directories where a test needs many files, a sandbox of its own, or the cloud's controls.

import { chmodSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MIB, outputOf, sha256 } from "../support/observe";
import { BUSYBOX, cloudControls, inAnotherProcess, MINIMAL, ONE_PROGRAM, ownSandbox, rejectionOf, sharedSandbox, tempFolder, unique } from "../support/sandboxes";
import { hostTree, sent, smallFiles } from "../support/trees";

async function expectWritten({ runtime, handle }, files) {
  const contents = await Promise.all(files.map(({ destination }) => runtime.downloadFile(handle, destination)));
  expect(contents.map(String)).toEqual(files.map(({ source }) => String(source)));
}

function manyFiles(count, perFolder) {
  const top = tempFolder();
  for (let index = 0; index < count; index++) {
    const folder = join(top, String(Math.floor(index / perFolder)));
    if (index % perFolder === 0) mkdirSync(folder);
    writeFileSync(join(folder, String(index)), String(index).padEnd(2048));
  }
  return top;
}

test("600 small files are written on an image with no shell, whatever the sandbox's env", async () => {
  const env = { PATH: "/nowhere", LC_ALL: "none", LD_DEBUG: "help", LD_PRELOAD: "/none.so", RUST_MIN_STACK: "1", MALLOC_PERTURB_: "7" };
  const sandbox = await ownSandbox({ env }, { image: ONE_PROGRAM });
  const files = smallFiles("/var/tmp/new", 600);
  await sandbox.runtime.uploadBundle(sandbox.handle, { files });
  await expectWritten(sandbox, files.filter((_, index) => index % 17 === 0 || index < 2));
});

test("a directory is uploaded on an image with no shell", async () => {
  const sandbox = await ownSandbox({}, { image: MINIMAL });
  await outputOf(sandbox, "rm /bin/sh");
  expect(await sandbox.runtime.uploadDirectory(sandbox.handle, manyFiles(1, 1), "/new")).toEqual(sent(2, 2048));
});

test.each([BUSYBOX, MINIMAL])("a full disk fails the file that does not fit, on %s", async (image) => {
  const sandbox = await ownSandbox({ memoryMiB: 4 }, { image });
  const { runtime, handle } = sandbox;
  const source = Buffer.alloc(100 * 1024, "x");
  const files = smallFiles("/tmp", 20).map(({ destination }) => ({ source, destination }));
  expect((await rejectionOf(runtime.uploadBundle(handle, { files }))).message).toMatch(/\/tmp\/0\/10: .*No space left/);
  expect(await outputOf(sandbox, "ls /tmp/0 | wc -l")).toBe("10\n");
  await expectWritten(sandbox, files.slice(0, 10));
  await outputOf(sandbox, "cat /dev/zero >/tmp/0/9; :");

  expect((await rejectionOf(runtime.uploadDirectory(handle, manyFiles(40, 40), "/tmp"))).message).toMatch(/\/tmp\/0\/\d+": No space left/);
  expect(await outputOf(sandbox, "ls -A /tmp; ls -A /tmp/0 | wc -l")).toBe("0\n10\n");
});

test("10,000 files go up and come down in bounded memory, with few progress reports", async () => {
  const { handle } = await ownSandbox();
  const [source, copy] = [manyFiles(10_000, 2500), tempFolder()];
  const output = await inAnotherProcess(
    `const runtime = newRuntime();
    await runtime.exec(input.handle, "true");
    const [before, started] = [process.resourceUsage().maxRSS, performance.now()];
    let reports = 0;
    const options = { onProgress: () => reports++ };
    const up = await runtime.uploadDirectory(input.handle, input.source, "/tmp/many", options);
    const down = await runtime.downloadDirectory(input.handle, "/tmp/many", input.copy, options);
    console.log(JSON.stringify({ up, down, reports, ms: performance.now() - started, grownKiB: process.resourceUsage().maxRSS - before }));`,
    { handle, source, copy },
  );
  const { up, down, reports, ms, grownKiB } = JSON.parse(output);
  expect([up, down]).toEqual(Array(2).fill(sent(10_004, 10_000 * 2048)));
  expect(hostTree(copy)).toEqual(hostTree(source));
  expect(grownKiB * 1024).toBeLessThan(64 * MIB);
  expect(reports).toBeLessThanOrEqual(ms / 50 + 4);
}, 600_000);

test("a user without root's rights downloads read-only folders, and again over them", async () => {
  const sandbox = await sharedSandbox();
  const [top, copy] = [`/var/tmp/${unique()}`, tempFolder()];
  await outputOf(sandbox, `mkdir -p ${top}/a/b && echo text >${top}/a/b/file && chmod -R a-w ${top}/a`);
  chmodSync(copy, 0o777);
  await inAnotherProcess(
    `const runtime = newRuntime();
    await runtime.exec(input.handle, "true");
    if (process.getuid() === 0) process.setuid(65534);
    for (const _ of [1, 2]) await runtime.downloadDirectory(input.handle, input.top, input.copy);`,
    { handle: sandbox.handle, top, copy },
  );
  expect(hostTree(copy)).toEqual({ a: "folder 555", "a/b": "folder 555", "a/b/file": `file 444 ${sha256("text\n")}` });
  for (const folder of ["a", "a/b"]) chmodSync(join(copy, folder), 0o700);
});

test("files share their round trips", async () => {
  const [{ runtime, handle }, cloud] = await Promise.all([sharedSandbox(), cloudControls()]);
  const [source, copy, top] = [manyFiles(180, 90), tempFolder(), `/var/tmp/${unique()}`];
  await runtime.exec(handle, "true");
  await cloud.setRtt(200);
  // One after another these would take three minutes.
  const signal = AbortSignal.timeout(60_000);
  await runtime.uploadDirectory(handle, source, top, { signal });
  await runtime.downloadDirectory(handle, top, copy, { signal });
  expect(hostTree(copy)).toEqual(hostTree(source));
});

test("a connection that is cut fails the transfer, and a download leaves nothing", async () => {
  const [{ runtime, handle }, cloud] = await Promise.all([ownSandbox(), cloudControls()]);
  const [source, copy] = [manyFiles(40, 20), tempFolder()];
  const cutAt = (frame) => cloud.fault({ route: "agent", name: handle.id, action: "cut", direction: "toClient", frame });
  await runtime.uploadDirectory(handle, source, "/var/tmp/tree");
  for (const [frame, transfer] of [
    [2, () => runtime.downloadDirectory(handle, "/var/tmp/tree", copy)],
    [2, () => runtime.uploadDirectory(handle, source, "/var/tmp/tree")],
    [1, () => runtime.uploadBundle(handle, { files: smallFiles("/var/tmp/bundle", 5) })],
  ]) {
    await runtime.exec(handle, "true");
    await cutAt(frame);
    expect((await rejectionOf(transfer())).message).toContain("the outcome is unknown");
  }
  expect(readdirSync(copy)).toEqual([]);
});
