// The options that make a copy of a folder a sync, in both directions.

import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { chmodSync, mkdirSync, renameSync, statSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Random } from "../../soak/random.mjs";
import { MIB, untilExists } from "../support/observe";
import { isNative, NONROOT, ON_MICROVM, rejectionOf, tempFolder } from "../support/sandboxes";
import { crowd, folderWith, guestFolder, hostTree } from "../support/trees";

const paths = (top) => Object.keys(hostTree(top)).sort();

/**
 * A source and a destination, one on the host and one in the guest, each made from a host folder.
 * `change` runs a shell command at either end, and `read` gives the destination as a host folder.
 */
async function ends(direction, source, destination = tempFolder()) {
  const { upload, download, sh } = await guestFolder(":");
  const [onHost, forGuest] = direction === "up" ? [source, destination] : [destination, source];
  await upload(forGuest);
  const shells = [async (command) => execFileSync("sh", ["-ec", command], { cwd: onHost, encoding: "utf8" }), sh];
  const [inSource, inDestination] = direction === "up" ? shells : shells.reverse();
  const fetched = async () => {
    const copy = tempFolder();
    await download(copy);
    return copy;
  };
  const read = async (isSource = false) => ((direction === "up") === isSource ? onHost : await fetched());
  return { sync: (options) => (direction === "up" ? upload : download)(onHost, options), inSource, inDestination, read };
}

describe.skipIf(!isNative)("a tree of many files", () => {
  test("keeps names, modes, owners, links and times", ON_MICROVM, async () => {
    const long = `${"d".repeat(200)}/${"f".repeat(200)}`;
    const source = folderWith({ ...crowd(), [long]: "long", "odd/-n 'é\n": "1", "odd/back\\slash": "2", "odd/*": "3", "odd/empty": "", "odd/large": randomBytes(MIB), program: "" });
    symlinkSync("/etc/passwd", join(source, "odd/link"));
    mkdirSync(join(source, "hollow"));
    for (const [path, mode] of Object.entries({ program: 0o755, hollow: 0o1777, "odd/empty": 0o400, crowd: 0o750 })) chmodSync(join(source, path), mode);
    const timed = ["crowd", "crowd/1/1", "odd/large", "program"];
    for (const path of timed) utimesSync(join(source, path), 1e9, 1e9 + 0.25);
    const { upload, download, sh } = await guestFolder(undefined, NONROOT);
    const total = await upload(source, { preserveTimestamps: true });
    expect(total.entries).toBe(paths(source).length);
    expect(await sh("find . -exec stat -c %u:%g {} + | sort -u; ls -A | wc -l; ln -f crowd/0/0 crowd/0/4")).toBe("1000:1000\n5\n");
    const copy = tempFolder();
    expect(await download(copy, { preserveTimestamps: true, links: "all" })).toEqual(total);
    expect(hostTree(copy)).toEqual(hostTree(source));
    expect(timed.map((path) => statSync(join(copy, path)).mtimeMs)).toEqual(timed.map(() => 1e12 + 250));
  });
});

describe.skipIf(!isNative).each(["up", "down"])("a sync %s", (direction) => {
  test("sends what differs at either end, and nothing else", async () => {
    const source = folderWith({ ...crowd(), "a/edited": "12345", "a/spoilt": "12345", "a/touched": "12345", "a/run": "12345", "odd\n\\": "12345" });
    symlinkSync("a", join(source, "link"));
    const { sync, inSource, inDestination, read } = await ends(direction, source);
    const [options, count] = [{ skipUnchanged: true, ...(direction === "down" && { overwrite: true }) }, paths(source).length];
    expect(await sync(options)).toEqual({ entries: count, bytes: 185, skipped: 0, deleted: 0, omitted: [] });
    // Each keeps its size and its time of modification.
    const edit = (path, text) => `cp -p ${path} ${path}.time; printf ${text} >${path}; touch -r ${path}.time ${path}; rm ${path}.time`;
    for (const text of ["abcde", "fghij"]) {
      await inSource(`${edit("a/edited", text)}; touch a/touched`);
      await inDestination(edit("a/spoilt", text));
      expect(await sync(options)).toEqual({ entries: 2, bytes: 10, skipped: count - 2, deleted: 0, omitted: [] });
      expect(await sync(options)).toMatchObject({ entries: 0, skipped: count });
    }
    await inSource("chmod 755 a/run; chmod 700 crowd; rm link; ln -s b link");
    await inDestination("rm crowd/1/1");
    expect(await sync(options)).toMatchObject({ entries: 4, bytes: 9 });
    expect(hostTree(await read())).toEqual(hostTree(await read(true)));
  });

  test("deletes what the source lacks, but nothing excluded, ignored or behind a link", async () => {
    const source = folderWith({ ".gitignore": "*.log\nbuild/\n", kept: "", "was-file/new": "", "was-folder": "", "was-link/new": "", "sub/.gitignore": "local", "sub/x": "" });
    const spared = { "a.log": "", "build/out": "", "gone/deep/b.log": "", "sub/local": "", "node_modules/x": "", "extra/.env": "" };
    const destination = folderWith({ ...spared, stale: "", local: "", "gone/deep/stale": "", "gone/other/stale": "", "was-file": "", "was-folder/stale": "" });
    for (const link of ["link", "was-link"]) symlinkSync("build", join(destination, link));
    const { sync, read } = await ends(direction, source, destination);
    const options = { exclude: ["node_modules"], gitignore: [".env"] };
    await expect(sync(options)).rejects.toThrow(/folder/);
    expect(await sync({ ...options, delete: true })).toMatchObject({ entries: 10, skipped: 0, deleted: 10 });
    expect(paths(await read())).toEqual([...paths(source), ...paths(folderWith(spared)).filter((path) => path !== "sub")].sort());
  });

  test("spares what only the destination's rules ignore, on every turn", async () => {
    const spared = { ".venv/.gitignore": "*", ".venv/bin/python": "", "moved/.gitignore": ".env", "moved/.env": "" };
    const source = folderWith({ ".gitignore": "logs/" });
    const { sync, read } = await ends(direction, source, folderWith({ ...spared, "moved/code": "" }));
    for (const deleted of [1, 0]) expect(await sync({ gitignore: true, delete: true })).toMatchObject({ deleted });
    expect(paths(await read())).toEqual([".gitignore", ...paths(folderWith(spared))].sort());
  });

  test("deletes nothing if the source cannot be read in full, or an ignored path is in the way", async () => {
    const { sync, inSource, read } = await ends(direction, folderWith({ file: "" }), folderWith({ stale: "", "file/a.log": "" }));
    await expect(sync({ delete: true, gitignore: ["*.log"] })).rejects.toMatchObject({ errno: "EISDIR", message: expect.stringContaining("excluded or ignored") });
    await inSource(String.raw`ln -s "$(printf '\377')" link`);
    await expect(sync({ delete: true })).rejects.toThrow("not UTF-8");
    await expect(sync({ delete: true, exclude: ["file"] })).rejects.toThrow("not UTF-8");
    expect(paths(await read())).toEqual(["file", "file/a.log", "stale"]);
  });

  test("leaves out what git does", async () => {
    const random = new Random(`gitignore ${direction}`);
    const names = ["a", "b", "a.log", "b1", "{a,b}", "a b", "a ", "#a", "!a", "é", "[a]"];
    const parts = ["a", "b", "*", "**", "***", "*.log", "?", "a*", "[ab]", "[!a]*", "b[[:digit:]]", "{a,b}", "a b", "a\\ ", "\\#a", "\\!a", "é", "\\[a\\]", "[a", "#a"];
    const pattern = () => Array.from({ length: 1 + random.below(2) }, () => random.pick(parts)).join("/");
    const line = () => `${random.pick(["", "", "!"])}${random.pick(["", "", "/"])}${pattern()}${random.pick(["", "", "/", "  "])}`;
    const rules = () => random.pick(["", "\ufeff"]) + Array.from({ length: 1 + random.below(4) }, line).join(random.pick(["\n", "\r\n"]));
    const files = {};
    for (let top = 0; top < 60; top++) {
      const folders = ["", `${random.pick(names)}/`];
      folders.push(`${folders[1]}${random.pick(names)}/`);
      for (const folder of folders) {
        if (random.below(3)) files[`${top}/${folder}.gitignore`] = rules();
        for (const name of names) if (!folders.includes(`${folder}${name}/`)) files[`${top}/${folder}${name}`] = "";
      }
    }
    const source = folderWith(files);
    const { sync, read } = await ends(direction, source);
    await sync({ gitignore: true });
    const repository = tempFolder();
    execFileSync("git", ["init", "-q", "--bare", repository]);
    const listed = execFileSync("git", ["--git-dir", repository, "--work-tree", ".", "ls-files", "-zo", "--exclude-per-directory=.gitignore"], { cwd: source, encoding: "utf8" });
    const expected = listed.split("\0").filter(Boolean).sort();
    const arrived = Object.entries(hostTree(await read())).filter(([, kind]) => kind.startsWith("file"));
    expect(arrived.map(([path]) => path).sort()).toEqual(expected);
    expect(expected.length / Object.keys(files).length).toSatisfy((share) => share > 0.3 && share < 0.9);
  });

  test("keeps a repository whole, lets listed lines win, and refuses rules that it cannot read", async () => {
    const files = { ".gitignore": ".*\nlogs/\ndist\n", ".git/logs/HEAD": "", "dist/x": "", "a/node_modules/x": "", "logs/x": "" };
    const { sync, inSource, read } = await ends(direction, folderWith(files));
    await sync({ gitignore: ["node_modules/", "!dist"] });
    expect(paths(await read())).toEqual([".git", ".git/logs", ".git/logs/HEAD", "a", "dist", "dist/x"]);
    await inSource(String.raw`printf '\377\376a\000' >a/.gitignore`);
    await expect(sync({ gitignore: true })).rejects.toThrow(/a\/\.gitignore.*UTF-8/);
    await inSource(String.raw`printf 'a\rb\r' >a/.gitignore`);
    await expect(sync({ gitignore: true })).rejects.toThrow(/a\/\.gitignore.*CR alone/);
    for (const [field, gitignore] of [["gitignore", "dist"], ["gitignore[1]", ["a", 1]]]) await expect(sync({ gitignore })).rejects.toMatchObject({ name: "TypeError", field });
  });
});

describe.skipIf(!isNative)("an atomic upload", () => {
  test("makes a tree, then merges into it or replaces it, through a link too", ON_MICROVM, async () => {
    const source = folderWith({ ...crowd("old", 20), edited: "old" });
    const { upload, download, sh } = await guestFolder(":");
    await upload(source, { atomic: true }, "/new/app/");
    await sh("chmod 711 new/app; echo mine >new/app/cache; ln -s new/app link; ln new/app/edited witness");
    writeFileSync(join(source, "edited"), "new");
    renameSync(join(source, "crowd/0"), join(source, "moved"));
    const options = { atomic: true, skipUnchanged: true, delete: true, exclude: ["cache"] };
    expect(await upload(source, options, "/link")).toMatchObject({ entries: 7, deleted: 6 });
    expect(await sh("ls -A new; ls -ld new/app link | cut -c1-10; cat witness link/cache")).toBe("app\nlrwxrwxrwx\ndrwx--x--x\noldmine\n");
    const copy = tempFolder();
    await download(copy, { exclude: ["cache"] }, "/link");
    expect(hostTree(copy)).toEqual(hostTree(source));
  });

  test("is never missing for a reader", ON_MICROVM, async () => {
    const { upload, sh } = await guestFolder(":");
    const sources = [folderWith({ file: "0" }), folderWith({ file: "1" })];
    await upload(sources[0], {}, "/app");
    const misses = sh("touch reading; misses=0; while [ -e reading ]; do [ -d app ] || misses=$((misses + 1)); done; echo $misses");
    await sh(untilExists("reading"));
    for (let round = 1; round <= 20; round++) await upload(sources[round % 2], { atomic: true }, "/app");
    await sh("rm reading");
    expect(await misses).toBe("0\n");
  });

  test("replaces an empty folder of the image, and refuses a mount point", ON_MICROVM, async () => {
    const { runtime, handle, sh } = await guestFolder(":", NONROOT);
    const source = folderWith({ file: "new" });
    await runtime.uploadDirectory(handle, source, "/usr/local/bin", { atomic: true });
    expect(await sh("cat /usr/local/bin/file; ls -A /usr/local")).toBe("newbin\n");
    for (const guestDir of ["/tmp", "/"]) expect((await rejectionOf(runtime.uploadDirectory(handle, source, guestDir, { atomic: true }))).message).toContain("`atomic`");
    expect(await sh("ls -A / /tmp")).not.toMatch(/upload-|^file$/m);
  });
});
