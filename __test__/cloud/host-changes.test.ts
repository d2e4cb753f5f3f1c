// A download never undoes the host's own work.

import { mkdirSync, readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { MIB, outputOf } from "../support/observe";
import { gitGuest, onHost, repositoryWith, uploadedRepository } from "../support/repositories";
import { BUSYBOX, inAnotherProcess, ownSandbox, rejectionOf, tempFolder } from "../support/sandboxes";
import { crowd, folderWith, guestFolder, hostTree } from "../support/trees";

const SYNC = { gitignore: true, skipUnchanged: true, delete: true };
const textOf = (...path) => readFileSync(join(...path), "utf8");

/** The download must reject for these paths, and leave the folder as it was. */
async function expectConflict(folder, download, paths) {
  const before = hostTree(folder);
  expect(await rejectionOf(download())).toMatchObject({ code: "conflict", paths, message: expect.stringContaining("`overwrite: true`") });
  expect(hostTree(folder)).toEqual(before);
}

async function uploaded(files, options?) {
  const [folder, sandbox] = [folderWith(files), await guestFolder(undefined, BUSYBOX)];
  await sandbox.upload(folder, options);
  return { ...sandbox, folder, host: (command) => onHost(folder, command) };
}

describe("files", () => {
  test.for([{ delete: true }, SYNC])("that the host has edited, added or removed are a conflict, until the caller consents: %j", async (options) => {
    const { folder, host, sh, download } = await uploaded({ edited: "1", run: "1", removed: "1", theirs: "1", large: Buffer.alloc(9 * MIB) });
    host("printf 2 >edited; chmod +x run; rm removed; mkdir new empty; echo >new/file; echo >added; printf x | dd of=large conv=notrunc");
    await sh("printf 2 >theirs");
    await expectConflict(folder, () => download(folder, options), ["added", "edited", "empty", "large", "new/file", "removed", "run"]);
    await download(folder, { ...options, overwrite: true });
    expect(host("ls; cat edited theirs")).toBe("edited\nlarge\nremoved\nrun\ntheirs\n12");
  });

  test("without delete, only those that would be replaced are", async () => {
    const { folder, host, sh, download } = await uploaded({ edited: "1" });
    host("printf 2 >edited; echo mine >added; echo mine >both");
    await sh("echo theirs >both");
    await expectConflict(folder, () => download(folder), ["both", "edited"]);
    await download(folder, { exclude: ["both", "edited"] });
    expect(textOf(folder, "added")).toBe("mine\n");
  });

  test("that are only touched, or changed alike at both ends, are none, turn after turn", async () => {
    const { folder, host, sh, download, upload } = await uploaded({ touched: "1", alike: "1", gone: "1", large: Buffer.alloc(9 * MIB) });
    host("printf 2 >alike; touch touched");
    for (const [turn, options] of [[2, { delete: true }], [3, SYNC], [4, {}]]) {
      await sh(`printf ${turn} | tee touched alike made >large; rm -f gone`);
      await download(folder, options);
      expect(host("ls; cat *")).toBe(`alike\nlarge\nmade\ntouched\n${`${turn}`.repeat(4)}`);
    }
    host("printf 5 >alike");
    await upload(folder, SYNC);
    await sh("printf 6 >alike");
    await download(folder, SYNC);
    expect(textOf(folder, "alike")).toBe("6");
  });

  test("that a download made are fetched again once the host has removed them, and so is a whole folder", async () => {
    const { folder, host, sh, download } = await uploaded({ source: "1" });
    await sh("mkdir out; echo >out/report");
    for (const command of [":", "rm -r out", "rm -r *"]) {
      host(command);
      await download(folder);
      expect(host("ls source out/*")).toBe("out/report\nsource\n");
    }
  });

  test("that were never uploaded stay, whatever the guest does to its rules", async () => {
    const { folder, host, sh, download } = await uploaded({ ".gitignore": ".env*\nbuild/", ".env": "secret", "build/out": "", code: "" }, { gitignore: true });
    host("printf later >.env.local");
    await sh(": >.gitignore; mkdir build");
    for (const options of [SYNC, SYNC, { delete: true }, { delete: true, overwrite: true }]) expect(await download(folder, options)).toMatchObject({ deleted: 0 });
    await sh("echo theirs >.env");
    await expectConflict(folder, () => download(folder, SYNC), [".env"]);
    expect(host("cat .env .env.local build/out")).toBe("secretlater");
  });

  test.for([
    ["empties the rules", ": >.gitignore"],
    ["removes them", "rm .gitignore; mkdir keys"],
    ["overrides them further down", "echo '!*' >app/.gitignore; echo '!*' >>.gitignore"],
  ])("that the host ignored are not uploaded after a guest %s", async ([, change]) => {
    const secrets = { ".env": "secret", "app/.env": "secret", "keys/id": "secret" };
    const { folder, sh, upload, download } = await uploaded({ ".gitignore": ".env\nkeys/\n", "app/code": "", ...secrets }, SYNC);
    await sh(change);
    const omitted = [".env", "app/.env", "keys"].map((path) => ({ path, reason: "unignored-by-guest" }));
    for (const _ of [1, 2]) {
      await download(folder, SYNC);
      expect((await upload(folder, SYNC)).omitted).toEqual(omitted);
    }
    expect(await sh("grep -rl secret . || :")).toBe("");
    await upload(folder, { ...SYNC, gitignore: ["!keys"] });
    expect(await sh("grep -rl secret .")).toBe("./keys/id\n");
  });

  test("that the host ignored are uploaded once the host's own rules allow it", async () => {
    const { folder, host, sh, upload, download } = await uploaded({ ".gitignore": "dist\n", dist: "built" }, SYNC);
    await sh("echo '*.log' >>.gitignore");
    await download(folder, SYNC);
    host(": >.gitignore");
    expect([(await upload(folder, SYNC)).omitted, await sh("cat dist")]).toEqual([[], "built"]);
  });

  test("are guarded in another process, in a part of the folder, and after the guest has erased all it can", async () => {
    const sandbox = await ownSandbox();
    const [{ runtime, handle }, folder] = [sandbox, folderWith({ "src/a": "1", "src/b": "1" })];
    await runtime.uploadDirectory(handle, folder, "/app", { skipUnchanged: true });
    writeFileSync(join(folder, "src/a"), "mine");
    await outputOf(sandbox, "rm -rf /var/* /tmp/*; echo 2 >/app/src/b");
    const body = "console.log(await newRuntime().downloadDirectory(input.handle, '/app/./src/', input.to).catch((error) => error.paths.join()))";
    expect(await inAnotherProcess(body, { handle, to: join(folder, "src") })).toBe("a\n");

    await runtime.downloadDirectory(handle, "/app/src", join(folder, "src"), { exclude: ["a"] });
    await outputOf(sandbox, "echo 3 >/app/src/b");
    await expectConflict(folder, () => runtime.downloadDirectory(handle, "/app", folder), ["src/a"]);
  });

  test("that another sandbox's download brought are the host's", async () => {
    const first = await uploaded({ file: "1" });
    const { runtime, handle } = await ownSandbox();
    await runtime.uploadDirectory(handle, first.folder, first.top);
    await first.sh("echo first >file");
    await first.download(first.folder);
    await expectConflict(first.folder, () => runtime.downloadDirectory(handle, first.top, first.folder), ["file"]);
  });

  test("of two downloads at once, one lands and the other is a conflict", async () => {
    const [copy, { sh, upload, download }] = [folderWith(crowd("first", 400)), await guestFolder()];
    for (const name of ["/a", "/b"]) await upload(copy, {}, name);
    await sh("for name in a b; do for file in $name/crowd/*/*; do echo $name >$file; done; done");
    const outcomes = await Promise.all(["a", "b"].map((name) => download(copy, {}, `/${name}`).then(() => name, ({ code }) => code)));
    expect(outcomes.toSorted()).toEqual([onHost(copy, "cat crowd/*/* | sort -u").trim(), "conflict"]);
  });

  test("that a failed upload never sent are not deleted", async () => {
    const [folder, { upload, download }] = [folderWith({ code: "" }), await guestFolder(":")];
    onHost(folder, "truncate -s 2G large");
    const controller = new AbortController();
    await rejectionOf(upload(folder, { signal: controller.signal, onProgress: () => controller.abort() }));
    expect(await rejectionOf(download(folder, { delete: true }))).toMatchObject({ code: "conflict", paths: expect.arrayContaining(["large"]) });
  });

  test("in a first download, those that git could not give back are a conflict, and a folder of reports is replaced", async () => {
    const { folder, host } = repositoryWith({ clean: "1", touched: "1", edited: "1", staged: "1", removed: "1", dropped: "1", run: "1", sparse: "1" });
    host("echo 2 | tee edited staged untracked; git add staged; touch touched; mkdir reports; echo old >reports/clean");
    host("git rm -q dropped; chmod +x run; git update-index --skip-worktree sparse; rm removed sparse");
    const { download } = await guestFolder("echo 3 | tee clean touched edited staged untracked removed dropped run sparse new");
    await expectConflict(folder, () => download(folder), ["dropped", "edited", "removed", "run", "staged", "untracked"]);
    await download(join(folder, "reports"));
    expect(textOf(folder, "reports/clean")).toBe("3\n");
  });
});

describe("the host's record of its copies", () => {
  const BASELINES = "agent-relay-microsandbox/baselines-1";
  const ROUND_TRIP = `
    const { writeFileSync } = await import("node:fs");
    const runtime = newRuntime();
    await runtime.uploadDirectory(input.handle, input.folder, "/app");
    writeFileSync(input.folder + "/file", "mine");
    console.log(await runtime.downloadDirectory(input.handle, "/app", input.folder).catch((error) => error.code));`;

  test("goes with its sandbox or with age, and if it is damaged no file counts as copied", async () => {
    const [{ handle }, folder, state] = [await ownSandbox(), folderWith({ file: "1" }), tempFolder()];
    const inProcess = (body) => inAnotherProcess(body, { handle, folder }, { env: { XDG_STATE_HOME: state } });
    const baselines = join(state, BASELINES);
    for (const name of ["old", "recent"]) mkdirSync(join(baselines, name), { recursive: true });
    utimesSync(join(baselines, "old"), 1e9, 1e9);
    await inProcess(ROUND_TRIP);
    const folders = () => readdirSync(baselines).filter((name) => statSync(join(baselines, name)).isDirectory());
    expect(folders()).toEqual([expect.stringMatching(/^[0-9a-f]{32}$/), "recent"]);

    onHost(baselines, "for file in */*; do echo damaged >$file; done");
    expect(await inProcess("console.log(await newRuntime().downloadDirectory(input.handle, '/app', input.folder).catch((error) => error.code))")).toBe("conflict\n");
    await inProcess("const runtime = newRuntime(); await runtime.destroy(await runtime.getById(input.handle.id, { owned: true }))");
    expect(folders()).toEqual(["recent"]);
  });

  test("is kept in the temporary folder by a user whose home cannot be written to", async () => {
    const [{ handle }, folder] = [await ownSandbox(), folderWith({ file: "1" })];
    const env = { XDG_STATE_HOME: "/dev/null/state", TMPDIR: tempFolder() };
    expect(await inAnotherProcess(ROUND_TRIP, { handle, folder }, { env })).toBe("conflict\n");
    await expect(inAnotherProcess(ROUND_TRIP, { handle, folder }, { env: { ...env, TMPDIR: "/dev/null" } })).rejects.toThrow("set XDG_STATE_HOME or TMPDIR");
  });
});

describe("a repository", () => {
  test.for([SYNC, { delete: true, overwrite: true }])("keeps a .git that the guest never had, or has removed: %j", async (options) => {
    const { folder, guest, download, upload } = await uploadedRepository({ file: "1", "lib/file": "1" }, { exclude: [".git"] }, "git init -q lib");
    const before = hostTree(folder);
    await download(folder, options);
    expect(hostTree(folder)).toEqual(before);
    await upload(folder);
    await guest("rm -rf .git/* lib/.git");
    await download(folder, options);
    expect(hostTree(folder)).toEqual(before);
  });

  test.for([
    ["a commit", "git commit -q --allow-empty -m mine", "refs/heads/main"],
    ["a commit on another branch", "git switch -qc side; git commit -q --allow-empty -m mine; git switch -q main", "refs/heads/side"],
    ["a commit that is packed", "git commit -q --allow-empty -m mine; git gc -q", "refs/heads/main"],
    ["a detached commit", "git switch -q --detach; git commit -q --allow-empty -m mine", "HEAD"],
    ["a stash", "echo 2 >file; git stash -q", "refs/stash"],
    ["a staged change", "echo 2 >file; git add file; printf 1 >file", "index"],
    ["a merge under way", "git merge -q --no-commit --no-ff $(git commit-tree -p HEAD -m side HEAD^{tree})", "MERGE_HEAD"],
    ["a flag in the index", "git update-index --assume-unchanged file", "index"],
    ["a switch of branch", "git switch -qc side", "HEAD"],
  ])("with %s that the guest lacks is a conflict", async ([, command, path]) => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" });
    host(command);
    await guest("git commit -q --allow-empty -m theirs");
    for (const options of [undefined, SYNC]) await expectConflict(folder, () => download(folder, options), expect.arrayContaining([`.git/${path}`]));
  });

  test("is not rewound by a guest that has done nothing, or by one that began its own, unless the caller consents", async () => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" });
    const mine = host("git commit -q --allow-empty -m mine; git rev-parse HEAD");
    await expectConflict(folder, () => download(folder), [".git/refs/heads/main"]);
    await guest("rm -rf .git; git init -q -b main; git add .; git commit -qm theirs");
    await expectConflict(folder, () => download(folder), [".git/refs/heads/main"]);
    await download(folder, { overwrite: true, delete: true });
    expect(host(`git log --format=%s; git log --format=%s -1 ${mine}`)).toBe("theirs\nmine\n");
  });

  test.for([{}, SYNC])("gets the guest's commits, amended and packed ones too, while the host only looks: %j", async (options) => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" });
    const steps = ["echo 2 >file; git commit -qam second", "git commit -q --amend -m amended; git gc -q", "git switch -qc fix/a; echo 3 >file; git commit -qam third"];
    for (const [index, step] of steps.entries()) {
      host(`touch file; git status; git tag -a -m note mine-${index}-tag; git tag -d mine-${index}-tag`);
      await guest(step);
      expect(await download(folder, options)).toMatchObject({ omitted: [] });
      const state = "git log --format='%H %D'; git status --short";
      expect(host(`git fsck --no-dangling; ${state}`)).toBe(await guest(state));
    }
    expect(await download(folder, SYNC)).toMatchObject({ entries: 0, deleted: 0 });
  });

  test("does not get back a commit that the host has dropped", async () => {
    const { folder, host, download } = await uploadedRepository({ file: "1" }, {}, "git commit -q --allow-empty -m unwanted");
    host("git reset -q HEAD~");
    await expectConflict(folder, () => download(folder, SYNC), [".git/refs/heads/main"]);
  });

  test("is not replaced by one that the guest began anew", async () => {
    const { folder, guest, download } = await uploadedRepository({ file: "1" });
    await guest("rm -rf .git; git init -q -b main; git add .; git commit -qm theirs");
    await expectConflict(folder, () => download(folder, SYNC), [".git/refs/heads/main"]);
  });

  test("takes an amended commit after the host has only packed its refs", async () => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" });
    host("git gc -q");
    await guest("git commit -q --amend -m amended");
    await download(folder, SYNC);
    expect(host("git log --format=%s")).toBe("amended\n");
  });

  test("takes more commits after the host has pushed the last ones", async () => {
    const prepare = `git remote add origin ${tempFolder()}; git init -q --bare $(git remote get-url origin); git push -q origin main`;
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" }, {}, prepare);
    for (const message of ["second", "third"]) {
      host("git push -q origin main");
      await guest(`git commit -q --allow-empty -m ${message}`);
      await download(folder, SYNC);
    }
    expect(host("git log --format=%s%d")).toBe("third (HEAD -> main)\nsecond (origin/main)\nfirst\n");
  });

  test("keeps its history when the guest's is shallow, and a shallow one still works", async () => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" }, {}, "git commit -q --allow-empty -m second");
    await guest("git clone -q --depth 1 file://$PWD cut; git -C cut commit -q --allow-empty -m third");
    const copy = tempFolder();
    for (const to of [folder, copy]) await download(to, SYNC, "/cut");
    expect([host("git log --format=%s"), onHost(copy, "git fsck; git log --format=%s")]).toEqual(["third\nsecond\nfirst\n", "third\nsecond\n"]);
  });

  test("is in a merge for just as long as the guest's is", async () => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" });
    for (const step of ["git merge -q --no-commit --no-ff $(git commit-tree -p HEAD -m side HEAD^{tree})", "git merge --abort"]) {
      await guest(step);
      await download(folder);
      expect(host("git status")).toBe(await guest("git status"));
    }
  });

  test.for(["git mv lib moved", "git rm -q lib", "git sparse-checkout set none"])("follows `%s` in a repository with a submodule", async (step) => {
    const prepare = `git -c protocol.file.allow=always submodule -q add ${repositoryWith({ code: "1" }).folder} lib; git commit -qm second`;
    const { folder, host, guest, download } = await uploadedRepository({ "src/file": "1" }, {}, prepare);
    await guest(step);
    await download(folder, SYNC);
    const state = "ls; git status --short; git submodule --quiet foreach git rev-parse --show-prefix HEAD";
    expect(host(state)).toBe(await guest(state));
  });

  test("keeps the host's new tags and branches, whose commits the guest has", async () => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" });
    host("git branch backup; git tag -a -m note v1");
    await guest("git commit -q --allow-empty -m theirs");
    await download(folder, SYNC);
    expect(host("git log --format=%s%d")).toBe("theirs (HEAD -> main)\nfirst (tag: v1, backup)\n");
  });

  test("takes the commits of a clone that is ahead of it, with no earlier copy", async () => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" });
    await guest("git clone -q . ahead; cd ahead; echo 2 >file; git commit -qam theirs");
    await download(folder, {}, "/ahead");
    expect(host("git log --format=%s; git status --short; cat file")).toBe("theirs\nfirst\n2\n");
  });

  test("never has an object replaced, or its HEAD spoilt", async () => {
    const { folder, host, guest, download } = await uploadedRepository({ file: "1" });
    await guest("for object in .git/objects/??/*; do rm -f $object; echo junk >$object; done; echo junk >.git/HEAD; chmod 777 .git");
    expect(await download(folder, { overwrite: true })).toMatchObject({ omitted: [{ path: ".git/HEAD", reason: "unsafe-for-git" }] });
    expect(host("git fsck; git log --format=%s; stat -c %a .git")).toBe("first\n755\n");
  });

  test("with SHA-256 names is guarded alike", async () => {
    const [{ folder, host }, { guest, upload, download }] = [repositoryWith({ file: "1" }, "--object-format=sha256"), await gitGuest()];
    await upload(folder, SYNC);
    await guest("echo 2 >file; git commit -qam second");
    expect(await download(folder, SYNC)).toMatchObject({ omitted: [] });
    expect(host("git status --short; git commit -q --allow-empty -m mine; git log --format=%s")).toBe("mine\nsecond\nfirst\n");
    await guest("git commit -q --allow-empty -m theirs");
    await expectConflict(folder, () => download(folder, SYNC), [".git/refs/heads/main"]);
  });
});
