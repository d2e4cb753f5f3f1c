import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { chmodSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { MIB } from "../support/observe";
import { isNative, MINIMAL, newRuntime, NONROOT, ON_MICROVM, rejectionOf, tempFolder, unique } from "../support/sandboxes";
import { crowd, folderWith, guestFolder, hostTree, sent } from "../support/trees";

const messageOf = async (promise) => (await rejectionOf(promise)).message;

test.skipIf(isNative)("an injected SDK refuses both calls before they do anything", async () => {
  const [runtime, handle, hostDir] = [newRuntime(), { id: unique("absent") }, join(tempFolder(), "new")];
  await expect(runtime.uploadDirectory(handle, hostDir, "/x")).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError" });
  await expect(runtime.downloadDirectory(handle, "/x", hostDir)).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError" });
  expect(existsSync(hostDir)).toBe(false);
});

test.skipIf(!isNative)("a tree keeps its content, modes, links and empty folders both ways", async () => {
  const files = { "run.sh": "echo hi", empty: "", "a/b/large": randomBytes(MIB + 1), "a/-n 'é\n\\\ufffd": "odd", "locked/file": "locked" };
  const source = folderWith(files);
  mkdirSync(join(source, "hollow"));
  for (const [name, target] of Object.entries({ near: "a/b", absolute: "/etc/passwd", dangling: "../../none" })) symlinkSync(target, join(source, name));
  for (const [path, mode] of Object.entries({ "": 0o750, "run.sh": 0o751, empty: 0o666, hollow: 0o1777, "locked/file": 0o400, locked: 0o555 })) chmodSync(join(source, path), mode);
  const copy = join(tempFolder(), "new/copy");
  onTestFinished(() => [source, copy].forEach((top) => chmodSync(join(top, "locked"), 0o700)));
  const total = { entries: 12, bytes: Object.values(files).reduce((sum, content) => sum + content.length, 0) };
  const { upload, download, sh } = await guestFolder(undefined, MINIMAL);

  // The second time, everything is there already.
  for (const beneath of ["/new/project", "/new/project/"]) {
    for (const transfer of [(options) => upload(source, options, beneath), (options) => download(copy, { ...options, links: "all" }, beneath)]) {
      const reports = [];
      expect(await transfer({ onProgress: (progress) => reports.push(progress) })).toEqual(sent(total.entries, total.bytes));
      expect(reports.at(-1)).toEqual(total);
      expect(reports[0].bytes).toBeLessThan(total.bytes);
    }
    expect(hostTree(copy)).toEqual(hostTree(source));
  }
  expect(statSync(copy).mode & 0o7777).toBe(0o750);
  expect(await sh("cd new/project; ls -ld run.sh locked near | cut -c1-10; cat locked/file")).toBe("dr-xr-xr-x\nlrwxrwxrwx\n-rwxr-x--x\nlocked");
});

test.skipIf(!isNative)("an uploaded tree belongs to the user who runs commands", ON_MICROVM, async () => {
  const source = folderWith({ "src/private": "secret", program: "" });
  chmodSync(join(source, "src/private"), 0o600);
  chmodSync(join(source, "program"), 0o6755);
  symlinkSync("src", join(source, "link"));
  const { upload, sh } = await guestFolder(undefined, NONROOT);
  await upload(source, {}, "/project");
  expect(await sh("find . -exec stat -c %u:%g {} + | sort -u; cd project; stat -c %a program; touch src/built; cat src/private")).toBe("1000:1000\n6755\nsecret");
});

test.skipIf(!isNative)("an upload merges into a folder, and writes through no link or FIFO there", async () => {
  const { upload, sh, top } = await guestFolder("chmod 711 .; echo kept >kept; ln -s kept link; ln kept twin; mkfifo pipe; mkdir real; ln -s real folder");
  await upload(folderWith({ link: "1", twin: "2", pipe: "3" }));
  expect(await messageOf(upload(folderWith({ "folder/file": "" })))).toContain(`"${top}/folder": it exists, and is not a folder`);
  expect(await messageOf(upload(folderWith({ real: "" })))).toContain(`"${top}/real": it is a folder`);
  expect(await sh("cat link twin pipe kept; stat -c %a .; ls -A real; echo $(ls -A)")).toBe("123kept\n711\nfolder kept link pipe real twin\n");
});

test.skipIf(!isNative)("a download follows no link in hostDir, and makes no special or setuid file", async () => {
  const { download, sh } = await guestFolder("echo new >file; chmod 6755 file; mkdir folder; chmod 2755 folder; echo new >folder/file; mkfifo pipe");
  const outside = folderWith({ file: "outside" });
  const [before, hostDir, blocked] = [hostTree(outside), folderWith({ kept: "" }), tempFolder()];
  symlinkSync(join(outside, "file"), join(hostDir, "file"));
  symlinkSync(outside, join(blocked, "folder"));

  expect(await download(hostDir)).toEqual(sent(3, 8));
  expect(hostTree(hostDir)).toEqual({ kept: expect.any(String), file: expect.stringMatching(/^file 755 /), folder: "folder 755", "folder/file": expect.any(String) });
  expect(await messageOf(download(blocked))).toContain(`${blocked}/folder: it is a folder in the guest, but not here`);
  expect(readdirSync(blocked)).toEqual(["folder"]);
  expect(hostTree(outside)).toEqual(before);
  expect(await sh("echo still answering")).toBe("still answering\n");
});

test.skipIf(!isNative)("exclude leaves out names at any depth, and paths from the top", async () => {
  const source = folderWith({ "a.log": "", "src/b.log": "", "src/main": "", "src/dist/kept": "", "dist/out": "", "src/node_modules/x/y": "" });
  execFileSync("mkfifo", [join(source, "pipe")]);
  const exclude = ["*.log", "node_modules", "/dist"];
  const { upload, download } = await guestFolder();
  await upload(source, { exclude }, "/some");
  await upload(source, {}, "/all");
  for (const [beneath, options] of [["/some", {}], ["/all", { exclude, maxEntries: 4 }]]) {
    const copy = tempFolder();
    await download(copy, options, beneath);
    expect(Object.keys(hostTree(copy)).sort()).toEqual(["src", "src/dist", "src/dist/kept", "src/main"]);
  }
});

test.skipIf(!isNative)("an exclude may be a whole path, in either folder", async () => {
  const source = folderWith({ ".env": "", "[id]/key": "", "logs/a.log": "", kept: "", "sub/.env": "" });
  const link = join(tempFolder(), "link");
  symlinkSync(source, link);
  const { upload, download, sh, top } = await guestFolder("touch data");
  await upload(link, { exclude: [join(link, ".env"), join(source, "[id]"), `${top}/data`], gitignore: [join(source, "logs/*.log")], delete: true });
  expect(await sh("find . -type f | sort")).toBe("./data\n./kept\n./sub/.env\n");
  const copy = tempFolder();
  await download(copy, { exclude: [`${top}/sub/`, join(copy, "data")] });
  expect(readdirSync(copy)).toEqual(["kept", "logs"]);
  await expect(upload(source, { exclude: ["../source/.env"] })).rejects.toMatchObject({ name: "TypeError", field: "exclude[0]" });
});

test.skipIf(!isNative)("a link that leads out of the folder is left out, unless the host has it already", async () => {
  const { download } = await guestFolder("ln -s /etc outside; ln -s /etc known; ln -s missing inside");
  const hostDir = tempFolder();
  symlinkSync("/etc", join(hostDir, "known"));
  expect(await download(hostDir)).toMatchObject({ omitted: [{ path: "outside", reason: "outside-link" }] });
  expect(readdirSync(hostDir)).toEqual(["inside", "known"]);
});

test.skipIf(!isNative)("a time before 1970 is kept both ways", async () => {
  const [source, copy, { upload, download }] = [folderWith({ ...crowd(), "folder/file": "" }), tempFolder(), await guestFolder()];
  const paths = ["folder", "folder/file", "crowd/0/0"];
  execFileSync("touch", ["-d", "1960-01-01T00:00:00Z", ...paths], { cwd: source });
  await upload(source, { preserveTimestamps: true });
  await download(copy, { preserveTimestamps: true });
  expect(paths.map((path) => statSync(join(copy, path)).mtimeMs)).toEqual(paths.map(() => Date.UTC(1960, 0)));
});

test.skipIf(!isNative)("a download over a limit names it, and changes nothing", async () => {
  const { download } = await guestFolder("mkdir folder; printf 12345 >file; printf 12345 >folder/file");
  const hostDir = folderWith({ file: "old" });
  expect(await messageOf(download(hostDir, { maxBytes: 9 }))).toContain("`maxBytes`");
  expect(await messageOf(download(join(hostDir, "new"), { maxEntries: 2 }))).toContain("`maxEntries`");
  expect([readdirSync(hostDir), readFileSync(join(hostDir, "file"), "utf8")]).toEqual([["file"], "old"]);
  expect(await download(hostDir, { maxBytes: 10, maxEntries: 3 })).toEqual(sent(3, 10));
  expect(await download(hostDir, { maxBytes: Infinity, maxEntries: Infinity })).toEqual(sent(3, 10));
});

test.skipIf(!isNative)("a name or a link's target that is not UTF-8 is an error, unless excluded", async () => {
  const { upload, download } = await guestFolder(String.raw`touch good "$(printf 'bad\377')"; ln -s "$(printf '\377')" link`);
  const source = folderWith({ good: "" });
  writeFileSync(Buffer.from(`${source}/bad\xff`, "latin1"), "");
  symlinkSync(Buffer.from([0xff]), join(source, "link"));
  for (const transfer of [(options) => download(tempFolder(), options), (options) => upload(source, options)]) {
    expect(await messageOf(transfer({ exclude: ["link"] }))).toMatch(/bad.*name is not UTF-8/);
    expect(await messageOf(transfer({ exclude: ["bad*"] }))).toMatch(/link.*target is not UTF-8/);
    expect(await transfer({ exclude: ["bad*", "link"] })).toEqual(sent(1, 0));
  }
});

test.skipIf(!isNative)("a bad source or option is named, and nothing is made", async () => {
  const { upload, download, sh, top } = await guestFolder("touch file");
  const missing = join(tempFolder(), "missing");
  await expect(upload(missing, {}, "/new")).rejects.toMatchObject({ code: "io", message: expect.stringContaining(missing) });
  await expect(download(missing, {}, "/new")).rejects.toMatchObject({ code: "sandboxFsOps", message: expect.stringContaining(`${top}/new`) });
  expect(await messageOf(download(missing, {}, "/file"))).toContain("not a folder");
  expect(await messageOf(upload(tempFolder(), {}, "/file"))).toContain("not a folder");
  for (const [field, options] of Object.entries({ "exclude[1]": { exclude: ["a", "[b"] }, exclude: { exclude: "a" }, maxBytes: { maxBytes: -1 }, maxEntries: { maxEntries: NaN } })) {
    await expect(download(missing, options)).rejects.toMatchObject({ name: "TypeError", field });
  }
  expect([existsSync(missing), await sh("ls -A")]).toEqual([false, "file\n"]);
});

test.skipIf(!isNative)("a transfer that is stopped part-way leaves the old file, and no temporary one", async () => {
  const { upload, download, sh } = await guestFolder("printf old >up; truncate -s 2G down");
  const hostDir = folderWith({ down: "old" });
  execFileSync("truncate", ["-s", "2G", join(hostDir, "up")]);
  const reason = new Error("enough");
  const controller = new AbortController();

  const aborting = { exclude: ["down"], signal: controller.signal, onProgress: () => controller.abort(reason) };
  expect(await rejectionOf(upload(hostDir, aborting))).toBe(reason);
  expect(await sh("ls -A; cat up")).toBe("down\nup\nold");

  const throwing = { exclude: ["up"], onProgress: () => Promise.reject(reason) };
  expect(await rejectionOf(download(hostDir, throwing))).toBe(reason);
  expect([readdirSync(hostDir), readFileSync(join(hostDir, "down"), "utf8")]).toEqual([["down", "up"], "old"]);
});
