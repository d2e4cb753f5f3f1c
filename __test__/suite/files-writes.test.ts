// What a write keeps, and where a transfer may go.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { constants, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { describe, expect, test } from "vitest";
import { MIB, sha256 } from "../support/observe";
import { codeOf, place } from "../support/places";
import { DEBIAN, isLocal, isNative, NONROOT, ON_MICROVM, rejectionOf, tempFolder } from "../support/sandboxes";

const { O_CREAT, O_DIRECT, O_NOFOLLOW, O_RDONLY, O_TRUNC, O_WRONLY } = constants;

describe.skipIf(!isNative)("a write", () => {
  test("keeps the file itself, with its other names, mode and owner", ON_MICROVM, async () => {
    const { fs, sh, runtime, handle, cwd } = await place("seq 1000000 >file; ln file other; chown 1000:0 file; chmod 640 file");
    const before = await sh("stat -c '%i %h %a %u %g' file");
    for (const write of [(data) => fs.writeFile("file", data), (data) => runtime.uploadFile(handle, data, `${cwd}/file`)]) {
      for (const data of [randomBytes(3 * MIB), randomBytes(12), Buffer.alloc(0)]) {
        await write(data);
        expect(await sh("stat -c '%i %h %a %u %g' file; sha256sum <other; ls -A")).toBe(`${before}${sha256(data)}  -\nfile\nother\n`);
      }
    }
  });

  test.skipIf(isLocal)("is seen by a watcher of its folder as a write of that file alone", async () => {
    const { fs, runtime, handle, cwd } = await place("echo old >old; chmod 666 old", DEBIAN);
    const watch = `
import ctypes, os, struct, sys
libc = ctypes.CDLL(None); events = libc.inotify_init(); libc.inotify_add_watch(events, b".", 0x3ca)
print(flush=True); sys.stdin.read()
data, seen = os.read(events, 1 << 20), set()
while data:
    mask, length = struct.unpack("4xI4xI", data[:16])
    seen.add((data[16:16 + length].rstrip(b"\\0").decode(), {2: "modify", 8: "close", 256: "create"}.get(mask, "other")))
    data = data[16 + length:]
print(*sorted(" ".join(event) for event in seen), sep=", ")`;
    await using watcher = runtime.spawn(handle, "python3", ["-c", watch], { cwd });
    await once(watcher.stdout, "readable");
    await fs.writeFile("old", Buffer.alloc(3 * MIB));
    await runtime.uploadFile(handle, Buffer.alloc(3 * MIB), `${cwd}/new`);
    watcher.stdin.end();
    expect((await text(watcher.stdout)).trim()).toBe("new close, new create, new modify, old close, old modify");
  });

  test("whose source fails leaves the old content, and makes no new file", async () => {
    const { fs, sh } = await place("echo old >file; chmod 666 file");
    for (const [path, bytes] of [["file", 5], ["file", 3 * MIB], ["new", 3 * MIB]]) {
      async function* failing() {
        yield Buffer.alloc(bytes);
        throw new Error("the source broke");
      }
      await expect(fs.writeFile(path, failing())).rejects.toThrow("the source broke");
    }
    expect(await sh("ls -A; cat file")).toBe("file\nold\n");
  });

  test("with r+ keeps the rest, and an append loses no line of another writer's", async () => {
    const { fs, sh } = await place("printf 0123456789 >file; : >log; chmod 666 file log");
    await fs.writeFile("file", "XY", { flag: "r+" });
    const other = sh("until [ -e stop ]; do echo theirs >>log; n=$((n + 1)); done; echo ${n:-0}");
    for (let count = 0; count < 30; count++) await fs.appendFile("log", "ours\n");
    await fs.writeFile("stop", "");
    expect(await sh("cat file; echo; grep -cx ours log; grep -cx theirs log || :")).toBe(`XY23456789\n30\n${await other}`);
  });

  test("honours an option of Node's, or refuses it", async () => {
    const { fs, sh } = await place("echo old >file; chmod 666 file; ln -s file link");
    const refused = [
      ["ELOOP", fs.writeFile("link", "new", { flag: O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW })],
      ["ELOOP", fs.readFile("link", { flag: O_RDONLY | O_NOFOLLOW })],
      ["ELOOP", text(fs.createReadStream("link", { flags: O_RDONLY | O_NOFOLLOW }))],
      ["ERR_INVALID_ARG_VALUE", fs.writeFile("file", "new", { flag: O_WRONLY | O_DIRECT })],
      ["ERR_INVALID_ARG_TYPE", fs.writeFile("file", "new", { flush: "yes" })],
      // The kernel cannot sync a device, and says so only if it is asked to.
      ["EINVAL", fs.writeFile("/dev/null", "new", { flush: true })],
      ["EINVAL", pipeline(Readable.from(["new"]), fs.createWriteStream("/dev/null", { flush: true }))],
    ];
    expect(await Promise.all(refused.map(([, call]) => codeOf(call)))).toEqual(refused.map(([code]) => code));
    for (const open of [fs.createReadStream, fs.createWriteStream]) expect(() => open("file", { fd: 1 })).toThrow("options.fd");
    await fs.appendFile("file", "more", { flush: true, flag: "as" });
    const chunks = [];
    await once(fs.createReadStream("file", { highWaterMark: 3, encoding: "utf8" }).on("data", (chunk) => chunks.push(chunk)), "end");
    expect([chunks, await sh("cat file")]).toEqual([["old", "\nmo", "re"], "old\nmore"]);
  });
});

describe.skipIf(!isNative)("a transfer", () => {
  const SET_UP = `mkdir -m 700 private; echo secret >private/key; echo theirs >public; mkdir open mine; echo hidden >open/key; chmod 600 open/key
    chown 1000 mine; ln -s private by-root`;

  async function planted() {
    const found = await place(SET_UP, NONROOT);
    await Promise.all(["private", "private/key", "public", "open", "mine", "absent/../private/new"].map((target) => found.fs.symlink(target, `to-${target.split("/").at(-1)}`)));
    return { ...found, at: (path) => `${found.cwd}/${path}` };
  }

  test("does not follow a user's link to a place which that user could not reach", ON_MICROVM, async () => {
    const { runtime, handle, sh, at } = await planted();
    const [host, data] = [tempFolder(), Buffer.from("planted")];
    writeFileSync(join(host, "file"), data);
    const state = () => sh("find private open public -exec stat -c '%n %u %a %s' {} +");
    const before = await state();
    const calls = [
      ...["to-key", "to-public", "to-private/new", "to-open/new/file"].map((path) => runtime.uploadFile(handle, data, at(path))),
      runtime.uploadFile(handle, Buffer.alloc(MIB), at("to-public"), { owner: 1000, mode: 0o777 }),
      runtime.uploadBundle(handle, { files: ["a", "b", "c"].map((name) => ({ source: data, destination: at(`to-open/${name}`) })) }),
      ...["to-key", "to-private/key", "to-open/key"].map((path) => runtime.downloadFile(handle, at(path))),
      ...["to-private", "to-open", "to-open/new"].map((path) => runtime.uploadDirectory(handle, host, at(path))),
      ...["to-private", "to-open"].map((path) => runtime.downloadDirectory(handle, at(path), join(host, "copy"))),
    ];
    for (const error of await Promise.all(calls.map(rejectionOf))) {
      expect(error).toMatchObject({ code: "sandboxFsOps", errno: "EACCES", message: expect.stringMatching(/link.*user 1000/) });
    }
    expect([await state(), readdirSync(host)]).toEqual([before, ["file"]]);
  });

  test("follows a user's link within that user's reach, and root's anywhere", async () => {
    const { runtime, handle, sh, at } = await planted();
    await runtime.uploadFile(handle, Buffer.from("a"), at("to-mine/new/file"), { owner: 0, mode: 0o600 });
    await runtime.uploadFile(handle, Buffer.from("b"), at("by-root/file"));
    await runtime.uploadDirectory(handle, tempFolder(), at("to-mine/tree"));
    expect(await sh("stat -c '%u %a' mine/new/file; cat private/file; ls mine")).toBe("0 600\nbnew\ntree\n");
    expect([String(await runtime.downloadFile(handle, at("to-public"))), String(await runtime.downloadFile(handle, at("by-root/key")))]).toEqual(["theirs\n", "secret\n"]);
  });

  // The loopback cloud's guests share this setting of the kernel with their host.
  test.runIf(isLocal)("cannot be led to a file of root's by a hard link", ON_MICROVM, async () => {
    const { runtime, handle, cwd } = await planted();
    expect((await runtime.exec(handle, "ln open/key mine/key", { cwd })).output).toContain("not permitted");
  });
});
