// What `runtime.fs` does that random calls do not show.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { Dirent, Stats } from "node:fs";
import { Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { describe, expect, test } from "vitest";
import { eventually, MIB, sha256 } from "../support/observe";
import { codeOf, place } from "../support/places";
import { isNative, newRuntime, NONROOT, ON_MICROVM, rejectionOf, unique } from "../support/sandboxes";

test.skipIf(isNative)("an injected SDK refuses fs calls", async () => {
  await expect(newRuntime().fs({ id: unique("absent") }).readFile("/x")).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError", feature: "fs" });
});

describe.skipIf(!isNative)("runtime.fs", () => {
  test("acts as the image's user, in its workdir, and root does not show through a link", ON_MICROVM, async () => {
    const { runtime, handle, cwd, sh } = await place("mkdir -m 700 private; echo secret >private/key; echo secret >key; chmod 600 key; echo old >theirs", NONROOT);
    const { readFile, writeFile, symlink, stat, realpath, copyFile, readdir, chmod, createReadStream } = runtime.fs({ id: handle.id });
    const name = unique();
    await writeFile(name, "mine");
    expect([await realpath(name), (await stat(name)).uid]).toEqual([`/home/agent/${name}`, 1000]);
    for (const target of ["key", "private", "theirs"]) await symlink(`${cwd}/${target}`, `${name}-${target}`);
    const refused = [
      readFile(`${name}-key`),
      text(createReadStream(`${name}-key`)),
      copyFile(`${name}-key`, `${name}-copy`),
      stat(`${name}-private/key`),
      readdir(`${name}-private`),
      writeFile(`${name}-theirs`, "new"),
      writeFile(`${name}-theirs`, "new", { atomic: true }),
      readFile("/proc/1/environ"),
    ];
    expect(await Promise.all(refused.map(codeOf))).toEqual(refused.map(() => "EACCES"));
    expect(await codeOf(chmod(`${name}-key`, 0o644))).toBe("EPERM");
    expect(await sh("cat theirs; ls -A")).toBe("old\nkey\nprivate\ntheirs\n");
    expect(await runtime.fs(handle, { user: "root", cwd: "../.." }).readFile(`.${cwd}/key`, "utf8")).toBe("secret\n");
  });

  test("errors, Stats and Dirents have Node's shapes", async () => {
    const { fs, sh } = await place("mkfifo pipe; mkdir -p a/b; ln -s a link; echo 12345 >a/file");
    const error = await rejectionOf(fs.rename("none", "other"));
    expect([error.message, { ...error }]).toEqual([
      "ENOENT: no such file or directory, rename 'none' -> 'other'",
      { errno: -2, code: "ENOENT", syscall: "rename", path: "none", dest: "other" },
    ]);
    const [stats, big] = await Promise.all([fs.stat("a/file"), fs.stat(Buffer.from("a/file"), { bigint: true })]);
    expect([stats instanceof Stats, big.isFile(), big.size, big.mtimeNs / 1_000_000n]).toEqual([true, true, 6n, big.mtimeMs]);
    const { ino, nlink, dev, blocks, ctimeMs } = stats;
    expect(`${ino} ${nlink} ${dev} ${blocks} ${Math.floor(ctimeMs / 1000)}\n`).toBe(await sh("stat -c '%i %h %d %b %Z' a/file"));
    expect([(await fs.stat("pipe")).isFIFO(), (await fs.stat(new URL("file:///dev/null"))).rdev]).toEqual([true, 259]);
    const entries = await fs.readdir(".", { withFileTypes: true });
    expect(entries.map((entry) => [entry instanceof Dirent, entry.name, entry.isFIFO()])).toEqual([[true, "a", false], [true, "link", false], [true, "pipe", true]]);
    expect(await fs.readdir(".", { recursive: true })).toEqual(["a", "a/b", "a/file", "link", "link/b", "link/file", "pipe"]);
    await sh(String.raw`touch "a/b/$(printf '\377')"`);
    expect(await fs.readdir("a/b", "buffer")).toEqual([Buffer.from([255])]);
  });

  test("bad arguments reject with Node's codes, and what would hang is refused", async () => {
    const { fs, sh } = await place("mkfifo -m 666 pipe; truncate -s 3G huge");
    const calls = [
      ["ERR_INVALID_ARG_TYPE", fs.readFile()],
      ["ERR_INVALID_ARG_TYPE", fs.writeFile("file", 7)],
      ["ERR_INVALID_ARG_TYPE", fs.rm("file", { recursive: "false" })],
      ["ERR_INVALID_ARG_VALUE", fs.stat("a\0b")],
      ["ERR_INVALID_ARG_VALUE", fs.readFile("file", "utf-9")],
      ["ERR_INVALID_ARG_VALUE", fs.writeFile("file", "", { flag: "r" })],
      ["ERR_INVALID_ARG_VALUE", fs.appendFile("file", "", { atomic: true })],
      ["ERR_INVALID_ARG_VALUE", fs.chmod("file", "rwx")],
      ["ENAMETOOLONG", fs.stat("a/".repeat(MIB))],
      ["ENXIO", fs.readFile("pipe")],
      ["ENXIO", fs.writeFile("pipe", Buffer.alloc(MIB))],
      ["EINVAL", fs.copyFile("/dev/zero", "file")],
      ["ERR_FS_FILE_TOO_LARGE", fs.readFile("huge")],
      ["ENOSPC", fs.writeFile("/dev/full", Buffer.alloc(5 * MIB))],
      ["EXDEV", fs.rename("huge", "/tmp/huge")],
    ];
    expect(await Promise.all(calls.map(([, call]) => codeOf(call)))).toEqual(calls.map(([code]) => code));
    expect(await sh("ls -A")).toBe("huge\npipe\n");
  });

  test("content of any kind and size arrives whole", async () => {
    const { fs } = await place();
    const large = randomBytes(5 * MIB + 1);
    for (const [data, expected, options] of [
      [large, large],
      [large.subarray(0, MIB), large.subarray(0, MIB)],
      ["00ff", Buffer.from([0, 255]), "hex"],
      [new Uint16Array([1, 2, 3]).subarray(1), Buffer.from([2, 0, 3, 0])],
      [["a", Buffer.from("b")], Buffer.from("ab")],
      [Readable.from([large, "", large]), Buffer.concat([large, large]), { atomic: true }],
    ]) {
      await fs.writeFile("file", data, options);
      expect(sha256(await fs.readFile("file"))).toBe(sha256(expected));
    }
    expect(await fs.readFile("/proc/version", "utf8")).toMatch(/^Linux/);
  });

  test("streams read a range, write and append, and report a failure to open", async () => {
    const { fs } = await place();
    const data = randomBytes(3 * MIB);
    await pipeline(Readable.from([data.subarray(0, 5), data.subarray(5)]), fs.createWriteStream("file", { mode: 0o600 }));
    for (const [start, end] of [[0, undefined], [7, 7], [MIB - 1, 2 * MIB + 5], [3 * MIB - 2, 9 * MIB], [4 * MIB, undefined]]) {
      expect(sha256(await buffer(fs.createReadStream("file", { start, end })))).toBe(sha256(data.subarray(start, end && end + 1)));
    }
    for (const options of [{}, { flags: "a" }, { flags: "r+", start: 1 }]) await pipeline(Readable.from(["aé"]), fs.createWriteStream("text", options));
    expect([await fs.createReadStream("text", { encoding: "hex" }).toArray(), (await fs.stat("file")).mode]).toEqual([["6161c3a9c3a9"], 0o100600]);
    const streams = [fs.createReadStream("none"), fs.createWriteStream("file", { flags: "wx" })];
    const errors = await Promise.all(streams.map(async (stream) => (await once(stream, "error"))[0]));
    expect(errors).toMatchObject([{ code: "ENOENT", syscall: "open", path: "none" }, { code: "EEXIST", syscall: "open", path: "file" }]);
    expect(() => fs.createReadStream("file", { start: 2, end: 1 })).toThrow(expect.objectContaining({ code: "ERR_OUT_OF_RANGE" }));
  });

  test("a signal ends a call with an AbortError, and a stream that is left is closed", async () => {
    const { fs, sh } = await place("ln -s /dev/zero endless");
    const openCount = () => sh("ls -l /proc/$PPID/fd/ | grep -c /dev/zero || :");
    const controller = new AbortController();
    const { signal } = controller;
    const [left, aborted] = [fs.createReadStream("endless"), fs.createReadStream("endless", { signal })];
    const failures = [fs.readFile("endless", { signal }), buffer(aborted)].map(rejectionOf);
    await once(left, "readable");
    expect(await openCount()).not.toBe("0\n");
    await new Promise((resolve) => left.close(resolve));
    controller.abort("enough");
    failures.push(rejectionOf(fs.writeFile("file", "", { signal })));
    for (const failure of failures) expect(await failure).toMatchObject({ name: "AbortError", code: "ABORT_ERR", cause: "enough" });
    await eventually(openCount).toBe("0\n");
  });

  test("an atomic write keeps the old file until the new one is whole, and its mode, owner and links", ON_MICROVM, async () => {
    const { fs, sh, runtime, handle, cwd } = await place("echo old >file; chown 1000:1000 file; chmod 751 file; ln -s file link");
    async function* failing() {
      yield "half";
      await eventually(() => sh("cat file; cat .write-*")).toBe("old\nhalf");
      throw new Error("the source broke");
    }
    await expect(fs.writeFile("link", failing(), { atomic: true })).rejects.toThrow("the source broke");
    await eventually(() => sh("cat file; ls -A")).toBe("old\nfile\nlink\n");
    await runtime.fs(handle, { user: 0, cwd }).writeFile("link", "new ", { atomic: true });
    await fs.writeFile("made", "made ", { atomic: true, flag: "wx", mode: 0o700 });
    expect(await codeOf(fs.writeFile("made", "again", { atomic: true, flag: "wx" }))).toBe("EEXIST");
    await eventually(() => sh("cat file made; ls -A | wc -l; stat -c '%a %u' file link made")).toBe("new made 3\n751 1000\n777 0\n700 1000\n");
  });

  test("a file that has been removed is read through the process that holds it", async () => {
    const { fs, runtime, handle, cwd } = await place();
    await using holder = runtime.spawn(handle, "sh", ["-c", "echo kept >log; exec 3<log; rm log; echo; read -r line"], { cwd, user: "agent" });
    await once(holder.stdout, "data");
    const path = `/proc/${holder.pid}/fd/3`;
    expect([await fs.readFile(path, "utf8"), String(await runtime.downloadFile(handle, path))]).toEqual(["kept\n", "kept\n"]);
  });

  test("a rename replaces a link to a folder", async () => {
    const { fs, sh } = await place("mkdir one two; ln -s one current");
    await fs.symlink("two", "next");
    await fs.rename("next", "current");
    expect(await sh("readlink current; find . | wc -l")).toBe("two\n4\n");
  });

  test("of folders that are renamed to one path at once, one arrives", async () => {
    const { fs } = await place();
    for (let round = 0; round < 20; round++) {
      const names = ["a", "b", "c"].map((name) => `${name}${round}`);
      await Promise.all(names.map((name) => fs.mkdir(`${name}/inner`, { recursive: true })));
      const codes = await Promise.all(names.map((name) => fs.rename(name, `${round}`).then(() => "", ({ code }) => code)));
      expect([codes.sort(), await fs.readdir(`${round}`)]).toEqual([["", "ENOTEMPTY", "ENOTEMPTY"], ["inner"]]);
    }
  });

  test("writes to one path keep their order, uploads too, and many calls at once all answer", async () => {
    const { fs, runtime, handle, cwd } = await place();
    const lines = Array.from({ length: 20 }, (_, index) => `${index}\n`);
    await fs.writeFile("log", "");
    await Promise.all([runtime.uploadFile(handle, Buffer.from("first\n"), `${cwd}/log`), ...lines.map((line) => fs.appendFile("log", line))]);
    const reads = await Promise.all(Array.from({ length: 500 }, () => fs.readFile("log", "utf8")));
    expect(new Set(reads)).toEqual(new Set([`first\n${lines.join("")}`]));
  });
});
