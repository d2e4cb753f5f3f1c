// Transfers that meet time, other transfers, and a tree that is in use.

import { readdirSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync, mkdirSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { MIB, outputOf } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { hostFifo, rejectionOf, tempFolder } from "../support/sandboxes";
import { guestFolder, hostTree } from "../support/trees";

test("preserveTimestamps keeps the times of files and folders, both ways", async () => {
  const { runtime, handle, top, sh } = await guestFolder(":");
  const [source, copy, plainCopy] = [tempFolder(), tempFolder(), tempFolder()];
  mkdirSync(join(source, "folder"));
  const times = { "folder/small": 1_000_000_000, large: 1_100_000_000, folder: 1_200_000_000 };
  for (const [path, time] of Object.entries(times)) {
    if (path !== "folder") writeFileSync(join(source, path), Buffer.alloc(path === "large" ? 2 * MIB : 1));
    utimesSync(join(source, path), time, time);
  }
  await runtime.uploadDirectory(handle, source, top, { preserveTimestamps: true });
  expect(await sh(`stat -c %Y ${Object.keys(times).join(" ")}`)).toBe(`${Object.values(times).join("\n")}\n`);
  await runtime.downloadDirectory(handle, top, copy, { preserveTimestamps: true });
  await runtime.downloadDirectory(handle, top, plainCopy);
  for (const [path, time] of Object.entries(times)) {
    expect(statSync(join(copy, path)).mtimeMs).toBe(time * 1000);
    expect(statSync(join(plainCopy, path)).mtimeMs).toBeGreaterThan(1.7e12);
  }
});

test('links: "inside" leaves out and reports each link that leads out, through other links too', async () => {
  const inside = { near: "a/file", "a/up": "..", "a/sibling": "../near", dangling: "a/none", self: "." };
  const outside = { absolute: "/etc/passwd", parent: "..", "a/far": "../../x", chain: "absolute", climb: "a/up/..", through: "self/../x", loop: "loop" };
  const links = Object.entries({ ...inside, ...outside }).map(([path, target]) => `ln -sn ${target} ${path}`);
  const { runtime, handle, top } = await guestFolder(`mkdir a; touch a/file; ${links.join("; ")}`);
  const copy = tempFolder();
  const { entries, omitted } = await runtime.downloadDirectory(handle, top, copy, { links: "inside" });
  expect(Object.keys(hostTree(copy)).sort()).toEqual(["a", "a/file", ...Object.keys(inside)].sort());
  expect(entries).toBe(2 + Object.keys(inside).length);
  expect(omitted).toEqual(Object.keys(outside).sort().map((path) => ({ path, reason: "outside-link" })));
  await expect(runtime.downloadDirectory(handle, top, copy, { links: "none" })).rejects.toMatchObject({ field: "links" });
});

describe("an entry that vanishes during a transfer", () => {
  test.for([false, true])("of a download, with skipVanished: %s", async (skipVanished, context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    const churn = "i=0; while :; do : >temporary$i; rm temporary$((i - 1)); i=$((i + 1)); done";
    await outputOf({ runtime, handle }, `mkdir /work; cd /work; echo kept >kept; (${churn}) >/dev/null 2>&1 &`);
    // Long enough for each listed name to be gone when it is asked for.
    await cloud.setRtt(400);
    const copy = tempFolder();
    const download = runtime.downloadDirectory(handle, "/work", copy, { skipVanished });
    if (!skipVanished) return expect(download).rejects.toMatchObject({ code: "sandboxFsOps", errno: "ENOENT" });
    const { omitted, ...total } = await download;
    expect([total, readdirSync(copy)]).toEqual([{ entries: 1, bytes: 5, skipped: 0, deleted: 0 }, ["kept"]]);
    expect(omitted[0]).toEqual({ path: expect.stringMatching(/^temporary\d+$/), reason: "vanished" });
  });

  test("of an upload", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    const source = tempFolder();
    // Enough that the last are read after the first have arrived.
    const names = Array.from({ length: 80 }, (_, index) => `${index}`);
    for (const name of names) writeFileSync(join(source, name), Buffer.alloc(400_000));
    await cloud.setRtt(100);
    const onProgress = () => names.forEach((name) => rmSync(join(source, name), { force: true }));
    const { omitted } = await runtime.uploadDirectory(handle, source, "/work", { skipVanished: true, onProgress });
    const arrived = (await outputOf({ runtime, handle }, "ls -A /work")).split("\n").filter(Boolean);
    expect(omitted.length).toBeGreaterThan(0);
    expect([...arrived, ...omitted.map(({ path }) => path)].sort()).toEqual(names.sort());
  });
});

test("of uploads to one path at once, the later call wins whole", async () => {
  const { runtime, handle, top } = await guestFolder(":");
  const [small, large] = [Buffer.alloc(20, "B"), Buffer.alloc(3 * MIB, "C")];
  const pairs = [[Buffer.alloc(2000, "A"), small], [large, small], [small, large]];
  for (const [index, [earlier, later]] of pairs.entries()) {
    const path = `${top}/${index}`;
    await Promise.all([runtime.uploadFile(handle, earlier, path), runtime.uploadFile(handle, later, `${top}/./${index}`)]);
    expect((await runtime.downloadFile(handle, path)).equals(later)).toBe(true);
    await Promise.all([runtime.uploadFile(handle, later, path), runtime.uploadBundle(handle, { files: [{ source: earlier, destination: path }] })]);
    expect((await runtime.downloadFile(handle, path)).equals(earlier)).toBe(true);
  }
});

test("a file error has its errno's name beside its code", async () => {
  const { runtime, handle, top } = await guestFolder("touch file; ln -s loop loop");
  const upload = (path) => runtime.uploadFile(handle, Buffer.from("x"), path);
  const bundle = (path) => runtime.uploadBundle(handle, { files: [`${top}/a`, `${top}/b`, path].map((destination) => ({ source: Buffer.from("x"), destination })) });
  const failures = [
    ["ENOENT", runtime.downloadFile(handle, `${top}/none`)],
    ["ENOENT", runtime.downloadDirectory(handle, `${top}/none`, tempFolder())],
    ["EISDIR", runtime.downloadFile(handle, top)],
    ["EISDIR", upload(top)],
    ["ENOTDIR", bundle(`${top}/file/below`)],
    ["ENOTDIR", runtime.uploadDirectory(handle, tempFolder(), `${top}/file`)],
    ["ELOOP", runtime.downloadFile(handle, `${top}/loop`)],
    ["ENAMETOOLONG", upload(`${top}/${"n".repeat(256)}`)],
    ["ENOSPC", upload("/dev/full")],
  ];
  const errors = await Promise.all(failures.map(([, call]) => rejectionOf(call)));
  expect(errors.map(({ errno, code }) => [errno, code])).toEqual(failures.map(([errno]) => [errno, "sandboxFsOps"]));
  await expect(runtime.uploadFile(handle, join(tempFolder(), "none"), `${top}/c`)).rejects.toMatchObject({ code: "io", errno: "ENOENT" });
});

test("downloadFile refuses more than maxBytes, and leaves its destination as it was", async () => {
  const { runtime, handle, top } = await guestFolder("printf 12345 >five; truncate -s 1024G huge");
  const destination = join(tempFolder(), "file");
  writeFileSync(destination, "old");
  for (const source of [`${top}/five`, `${top}/huge`, "/dev/zero"]) {
    for (const to of [destination, undefined]) {
      await expect(runtime.downloadFile(handle, source, to, { maxBytes: 4 })).rejects.toMatchObject({ errno: "EFBIG", message: expect.stringContaining("maxBytes") });
    }
  }
  expect([readdirSync(join(destination, "..")), readFileSync(destination, "utf8")]).toEqual([["file"], "old"]);
  await runtime.downloadFile(handle, `${top}/five`, destination, { maxBytes: 5 });
  expect(readFileSync(destination, "utf8")).toBe("12345");
});

test.concurrent.for(["upload", "download"])("a host FIFO that first answers after a link's idle time: %s", async (direction, context) => {
  const { runtime, handle } = await privateSandbox(context);
  const fifo = hostFifo(context);
  const late = sleep(18_000);
  if (direction === "upload") {
    await Promise.all([runtime.uploadFile(handle, fifo, "/file"), late.then(() => writeFile(fifo, "late"))]);
    context.expect(String(await runtime.downloadFile(handle, "/file"))).toBe("late");
  } else {
    await runtime.uploadFile(handle, Buffer.from("late"), "/file");
    const [, read] = await Promise.all([runtime.downloadFile(handle, "/file", fifo), late.then(() => readFile(fifo, "utf8"))]);
    context.expect(read).toBe("late");
  }
});

test("a file over 4 GiB is refused before any of it is written, unless maxBytes is lifted", async (context) => {
  const [{ runtime, handle }, folder] = [await privateSandbox(context), tempFolder(context)];
  await runtime.exec(handle, "truncate -s 1024G /huge");
  // The limit on time keeps a download that is not refused from filling the disk.
  const download = (options) => runtime.downloadFile(handle, "/huge", `${folder}/huge`, options);
  await expect(download({ signal: AbortSignal.timeout(20_000) })).rejects.toMatchObject({ errno: "EFBIG", message: expect.stringContaining("4294967296 bytes. Raise `maxBytes`") });
  expect(readdirSync(folder)).toEqual([]);
  await expect(download({ maxBytes: Infinity, signal: AbortSignal.timeout(500) })).rejects.toMatchObject({ name: "TimeoutError" });
});
