// Syncs and `runtime.fs` where a test counts frames, or breaks the connection or the client.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { ONE_PROGRAM } from "../../testbed/images.mjs";
import { eventually, outputOf } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { DEBIAN, rejectionOf, startProcess, tempFolder } from "../support/sandboxes";
import { crowd, folderWith, guestFolder, hostTree, sent } from "../support/trees";

const STATE = "cd /srv; ls -A; cat app/crowd/*/* app/only-*";
const stateOf = (word, count) => `app\n${word.repeat(count + 1)}`;

/** Its upload lasts for longer than a test waits. */
function endlessFolder() {
  const folder = folderWith({ small: "new", large: "" });
  truncateSync(join(folder, "large"), 2 ** 33);
  return folder;
}

test("a new runtime finds nothing to send without reading a file, and a damaged record costs only time", async (context) => {
  const { runtime, another, handle } = await privateSandbox(context);
  const sandbox = { runtime, handle };
  const source = folderWith(crowd());
  // A file that has only just changed is compared by content.
  const settled = async (sync) => (await sleep(50), await sync());
  const up = () => another().uploadDirectory(handle, source, "/app", { skipUnchanged: true });
  await settled(up);
  // A file's first read moves its time of access.
  const accessTimes = async () => (await outputOf(sandbox, "stat -c %x /app/crowd/*/*")).split("\n");
  const reads = async (sync) => {
    const before = await accessTimes();
    expect(await settled(sync)).toMatchObject({ entries: 0, skipped: 45 });
    return (await accessTimes()).filter((time, index) => time !== before[index]).length;
  };
  expect(await reads(up)).toBe(0);
  expect(await reads(() => another().downloadDirectory(handle, "/app", source, { skipUnchanged: true }))).toBe(0);
  await outputOf(sandbox, "for record in /var/cache/microsandbox-sync/*; do head -c 999 /dev/urandom >$record; done");
  expect(await reads(up)).toBe(40);
});

test("small files travel in a few requests", async (context) => {
  const { cloud, runtime, handle } = await privateSandbox(context);
  const [source, copy] = [folderWith(crowd("text", 1000)), tempFolder()];
  await runtime.uploadDirectory(handle, source, "/app");
  await runtime.downloadDirectory(handle, "/app", copy);
  const frames = Object.values((await cloud.requests()).frames.toGuest);
  expect(frames.reduce((sum, count) => sum + count)).toBeLessThan(100);
  expect(hostTree(copy)).toEqual(hostTree(source));
});

test("an upload crosses a mount point inside its destination", async (context) => {
  const { runtime, handle } = await privateSandbox(context);
  const source = folderWith(Object.fromEntries(Object.entries(crowd()).map(([path, text]) => [`tmp/${path}`, text])));
  const reports = [];
  expect(await runtime.uploadDirectory(handle, source, "/", { onProgress: ({ bytes }) => reports.push(bytes) })).toEqual(sent(46, 160));
  expect(reports).toEqual(reports.toSorted((a, b) => a - b));
  expect(await outputOf({ runtime, handle }, "cat /tmp/crowd/*/* | wc -c; ls -A / | grep -c upload || :")).toBe("160\n0\n");
});

test("an atomic upload that is cut at any frame leaves one whole tree", async (context) => {
  const { cloud, runtime, handle } = await privateSandbox(context);
  const count = 20;
  const sources = Object.fromEntries(["old", "new"].map((word) => [word, folderWith({ ...crowd(word, count), [`only-${word}`]: word })]));
  const upload = (word) => runtime.uploadDirectory(handle, sources[word], "/srv/app", { atomic: true, delete: true });
  const seen = new Set();
  for (let frame = 1, isCut = true; isCut; frame++) {
    await upload("old");
    await cloud.fault({ route: "agent", action: "cut", direction: "toGuest", frame });
    const error = await upload("new").then(() => undefined, (failure) => failure);
    isCut = (await cloud.faults())[0].fired > 0;
    await cloud.clearFaults();
    const state = () => outputOf({ runtime, handle }, STATE).then((text) => (seen.add(text), text), String);
    await eventually(state, 20_000).toBeOneOf([stateOf("new", count), ...(error ? [stateOf("old", count)] : [])]);
  }
  expect([...seen]).toEqual(expect.arrayContaining([stateOf("old", count), stateOf("new", count)]));
});

test.for(["aborted", "killed"])("an atomic upload whose caller is %s leaves the old tree, and the next leaves no work folder", async (fate) => {
  const { upload, sh, top, handle } = await guestFolder("mkdir app; printf old >app/small");
  const source = endlessFolder();
  const controller = new AbortController();
  const body = "await newRuntime().uploadDirectory(input.handle, input.source, input.to, { atomic: true });";
  const client = fate === "killed" ? startProcess(body, { handle, source, to: `${top}/app` }) : undefined;
  const ended = client?.ended ?? rejectionOf(upload(source, { atomic: true, signal: controller.signal }, "/app"));
  await eventually(() => sh("ls -A")).toContain(".upload-");
  client?.child.kill("SIGKILL");
  controller.abort();
  await ended;
  const state = async () => (await upload(tempFolder(), { atomic: true }, "/app"), sh("ls -A . app; cat app/small"));
  await eventually(state).toBe(".:\napp\n\napp:\nsmall\nold");
});

test.for(["up", "down"])("a sync %s removes what a killed one left, but not what a live one is filling", async (direction) => {
  const { upload, download, sh, top, handle } = await guestFolder(direction === "up" ? ":" : "truncate -s 4000000000 large");
  const hostDir = direction === "up" ? endlessFolder() : tempFolder();
  const call = direction === "up" ? "uploadDirectory(input.handle, input.hostDir, input.top)" : "downloadDirectory(input.handle, input.top, input.hostDir, { maxBytes: 2 ** 33 })";
  const client = startProcess(`await newRuntime().${call};`, { handle, hostDir, top });
  const names = async () => (direction === "up" ? await sh("ls -A") : readdirSync(hostDir).join());
  const sync = async () => (await (direction === "up" ? upload : download)(hostDir, { exclude: ["large"] }), names());
  await eventually(names).toContain("load-");
  client.child.kill("SIGSTOP");
  expect(await sync()).toContain("load-");
  client.child.kill("SIGKILL");
  await eventually(sync).not.toContain("load-");
});

test("two syncs to one folder from one runtime take turns", async () => {
  const { upload, sh } = await guestFolder(":");
  const sources = ["old", "new"].map((word) => folderWith({ ...crowd(word), [`only-${word}`]: word }));
  for (let round = 0; round < 5; round++) {
    await Promise.all(sources.map((source) => upload(source, { delete: true })));
    expect(await sh("cat crowd/*/* only-*")).toBe("new".repeat(41));
  }
});

test("a write through a mapping is found at either end, though it moves no time", async (context) => {
  const { runtime, handle } = await privateSandbox(context, { image: DEBIAN });
  const hostDir = folderWith({ guests: "0", hosts: "0" });
  const sync = async () => (await sleep(50), runtime.uploadDirectory(handle, hostDir, "/home/agent/app", { skipUnchanged: true }));
  await sync();
  const program = "import mmap, sys\nfile = open(sys.argv[1], 'r+b')\nmapped = mmap.mmap(file.fileno(), 0)\nfor line in sys.stdin:\n  mapped[0] = ord(line[0])\n  print(flush=True)";
  const writers = [runtime.spawn(handle, "python3", ["-c", program, "/home/agent/app/guests"]), spawn("python3", ["-c", program, join(hostDir, "hosts")])];
  context.onTestFinished(() => Promise.all(writers.map((writer) => (writer.stdin.end(), once(writer, "close")))));
  const write = (digit) => Promise.all(writers.map((writer) => (writer.stdin.write(`${digit}\n`), once(writer.stdout, "data"))));
  // Only the first write to a page moves the file's times.
  await write(0);
  await sync();
  await sync();
  await write(1);
  expect(await sync()).toMatchObject({ entries: 2 });
  expect(await outputOf({ runtime, handle }, "cat app/guests app/hosts")).toBe("01");
});

test("folders travel on an image with no shell and no tools", async (context) => {
  const { runtime, handle } = await privateSandbox(context, { image: ONE_PROGRAM });
  const [source, copy] = [folderWith(crowd()), tempFolder()];
  const options = { skipUnchanged: true, delete: true };
  await runtime.uploadDirectory(handle, source, "/app", { ...options, atomic: true });
  await runtime.downloadDirectory(handle, "/app", copy, options);
  expect(hostTree(copy)).toEqual(hostTree(source));
});

test("of atomic uploads that overlap, none mixes two trees", async (context) => {
  const { cloud, runtime, another, handle } = await privateSandbox(context);
  const sources = Object.fromEntries(["old", "one", "two"].map((word) => [word, folderWith({ "crowd/0/0": word, [`only-${word}`]: word })]));
  const upload = (by, word) => by.uploadDirectory(handle, sources[word], "/srv/app", { atomic: true, delete: true });
  await Promise.all(["one", "two", "old"].map((word) => upload(runtime, word)));
  await cloud.setRtt(20);
  const rival = another();
  for (let gapMs = 0; gapMs <= 400; gapMs += 50) {
    await upload(rival, "old");
    const outcomes = await Promise.allSettled([upload(runtime, "one"), sleep(gapMs).then(() => upload(rival, "two"))]);
    const winners = ["one", "two"].filter((_, index) => outcomes[index].status === "fulfilled");
    expect(await outputOf({ runtime, handle }, STATE)).toBeOneOf(winners.map((word) => stateOf(word, 1)));
  }
});

test("a download keeps what an omitted link would have replaced, and reads files that claim to be empty", async () => {
  const { download, runtime, handle } = await guestFolder("ln -s /etc folder");
  const [hostDir, copy] = [folderWith({ "folder/kept": "" }), tempFolder()];
  expect(await download(hostDir, { delete: true, links: "inside" })).toMatchObject({ deleted: 0, omitted: [{ path: "folder" }] });
  expect(Object.keys(hostTree(hostDir))).toEqual(["folder", "folder/kept"]);
  const { entries, bytes } = await runtime.downloadDirectory(handle, "/proc/sys/net/ipv4/conf/lo", copy);
  expect(bytes).toBeGreaterThanOrEqual(Math.max(entries, 16));
});

test("an atomic write that loses its connection leaves the old file, and no draft", async (context) => {
  const { cloud, runtime, handle } = await privateSandbox(context);
  const fs = runtime.fs(handle, { cwd: "/root" });
  await fs.writeFile("file", "old");
  await cloud.fault({ route: "agent", action: "cut", direction: "toGuest", type: "core.exec.stdin", frame: 3 });
  await expect(fs.writeFile("file", Buffer.alloc(9 << 20), { atomic: true })).rejects.toThrow("the outcome is unknown");
  await eventually(() => fs.readdir(".")).toEqual(["file"]);
  expect(await fs.readFile("file", "utf8")).toBe("old");
});
