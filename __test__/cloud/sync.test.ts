// Syncs and `runtime.fs` where a test counts frames, or breaks the connection or the client.

import { truncateSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { eventually, outputOf } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { BUSYBOX, MINIMAL, rejectionOf, startProcess, tempFolder } from "../support/sandboxes";
import { crowd, folderWith, guestFolder, hostTree, sent } from "../support/trees";

const STATE = "cd /srv; ls -A; cat app/crowd/*/* app/only-*";
const stateOf = (word, count) => `app\n${word.repeat(count + 1)}`;

test("a new runtime finds nothing to send without reading a file, and a damaged record costs only time", async (context) => {
  const { cloud, runtime, another, handle } = await privateSandbox(context);
  const sandbox = { runtime, handle };
  const source = folderWith(crowd());
  // A file that has only just changed is compared by content.
  const settled = async (sync) => (await sleep(50), await sync());
  const up = () => another().uploadDirectory(handle, source, "/app", { skipUnchanged: true });
  await settled(up);
  await settled(up);
  const commandsOf = async (sync) => {
    await cloud.clearRequests();
    expect(await sync()).toMatchObject({ entries: 0, skipped: 45 });
    return (await cloud.requests()).frames.toGuest["core.exec.request"];
  };
  // Two start the helper, and one lists the folder.
  expect(await commandsOf(up)).toBe(3);
  expect(await commandsOf(() => another().downloadDirectory(handle, "/app", source, { skipUnchanged: true }))).toBe(3);
  await outputOf(sandbox, "for record in /var/cache/microsandbox-sync/*; do head -c 999 /dev/urandom >$record; done");
  expect([await commandsOf(up), await commandsOf(up)]).toEqual([4, 3]);
});

test("small files travel in a few requests", async (context) => {
  const { cloud, runtime, handle } = await privateSandbox(context);
  const [source, copy] = [folderWith(crowd("text", 1000)), tempFolder()];
  await runtime.uploadDirectory(handle, source, "/app");
  await runtime.downloadDirectory(handle, "/app", copy);
  const { toGuest } = (await cloud.requests()).frames;
  expect(toGuest["core.exec.request"] + toGuest["core.fs.request"]).toBeLessThan(40);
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

test.for([[BUSYBOX, 20], [MINIMAL, 2]])("an atomic upload that is cut at any frame leaves one whole tree, on %s", async ([image, count], context) => {
  const { cloud, runtime, handle } = await privateSandbox(context, { image });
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

test.for(["aborted", "killed"])("an atomic upload whose caller is %s leaves the old tree, and no work folder", async (fate) => {
  const { upload, sh, top, handle } = await guestFolder("mkdir app; printf old >app/small");
  const source = folderWith({ small: "new", large: "" });
  truncateSync(join(source, "large"), 2 ** 33);
  const controller = new AbortController();
  const body = "await newRuntime().uploadDirectory(input.handle, input.source, input.to, { atomic: true });";
  const client = fate === "killed" ? startProcess(body, { handle, source, to: `${top}/app` }) : undefined;
  const ended = client?.ended ?? rejectionOf(upload(source, { atomic: true, signal: controller.signal }, "/app"));
  await eventually(() => sh("cat .upload-*/new/small 2>/dev/null || :")).toBe("new");
  client?.child.kill("SIGKILL");
  controller.abort();
  await ended;
  await eventually(() => sh("ls -A . app; cat app/small")).toBe(".:\napp\n\napp:\nsmall\nold");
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
