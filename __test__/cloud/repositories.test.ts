// With `gitignore`, a copy has what git itself lists.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gitGuest, onHost, repositoryWith, uploadedRepository } from "../support/repositories";
import { inAnotherProcess, rejectionOf, tempFolder } from "../support/sandboxes";

const SYNC = { gitignore: true, skipUnchanged: true, delete: true };
const GIT_LISTS = "git ls-files --cached --others --exclude-standard | LC_ALL=C sort";
const FILES = "find . -name .git -prune -o ! -type d -printf '%P\\n' | LC_ALL=C sort";

const TRACKED = {
  ".gitignore": ".env\n*.log\nbuild/\n/api/cache\n",
  "fixture.log": "",
  "build/kept/file": "",
  "api/.gitignore": "!wanted.log",
  "api/fixture.log": "",
  "api/build/kept": "",
  "api/code": "",
};
const UNTRACKED = "mkdir api/cache; echo private >>.git/info/exclude; for folder in . api build build/kept api/build api/cache; do (cd $folder; touch .env new a.log wanted.log private); done";

test.for([
  ["a repository", ".", ":"],
  ["a folder of one", "api", ":"],
  ["an ignored folder with tracked files", "build", ":"],
  ["a repository with a split index of version 4", ".", "git update-index --index-version 4 --split-index"],
])("of %s, both ways", async ([, part, prepare]) => {
  const { folder, host } = repositoryWith(TRACKED);
  host(`${UNTRACKED}; ${prepare}`);
  const expected = host(`cd ${part}; ${GIT_LISTS}`);
  const { upload, download, guest } = await gitGuest();
  await upload(join(folder, part), { gitignore: true }, "/part");
  expect(await guest(`cd part; ${FILES}`)).toBe(expected);
  if (part === ".") expect(await guest("cd part; git status --short")).toBe(host("git status --short"));

  const copy = tempFolder();
  await upload(folder, {}, "/whole");
  await download(copy, { gitignore: true }, `/whole/${part}`);
  expect(onHost(copy, FILES)).toBe(expected);
});

test("a folder that went up without its .git comes back under the repository's rules", async () => {
  const [{ folder, host }, { upload, download, guest }] = [repositoryWith(TRACKED), await gitGuest()];
  await upload(join(folder, "api"), SYNC);
  await guest("echo edited >fixture.log; rm build/kept; mkdir cache; touch .env a.log cache/file new");
  await download(join(folder, "api"), SYNC);
  expect(host("git status --short --ignored")).toBe(" D api/build/kept\n M api/fixture.log\n?? api/new\n");
});

test("a tracked file that a rule matches is deleted like any other", async () => {
  const { folder, host, guest, upload } = await uploadedRepository(TRACKED, SYNC);
  host("git rm -q fixture.log; git commit -qm removed");
  await guest("touch build/made");
  await upload(folder, SYNC);
  expect(await guest("git status --short --ignored")).toBe("!! build/made\n");
});

test("the user's global rules hold, and a repository within has its own rules and index", async () => {
  const [{ folder, host }, { handle, top, guest }, config] = [repositoryWith(TRACKED), await gitGuest(), tempFolder()];
  mkdirSync(join(config, "git"));
  writeFileSync(join(config, "git/ignore"), "*.swp");
  host("touch a.swp; git init -q inner; cd inner; echo '*.tmp' >.gitignore; touch a.log a.tmp b.tmp b.swp; git add --force a.tmp");
  const env = { XDG_CONFIG_HOME: config, GIT_CONFIG_GLOBAL: "/dev/null" };
  await inAnotherProcess("await newRuntime().uploadDirectory(input.handle, input.folder, input.top, { gitignore: true })", { handle, folder, top }, { env });
  expect(await guest(`ls; cd inner; ${FILES}`)).toBe(`api\nbuild\nfixture.log\ninner\n${onHost(join(folder, "inner"), GIT_LISTS, env)}`);
});

test("an ignored folder that is named is sent, less what the rules say of its files", async () => {
  const [{ folder, host }, { upload, guest }] = [repositoryWith({ ".gitignore": "dist/\n.env" }), await gitGuest()];
  host("mkdir dist; touch dist/app.js dist/.env");
  await upload(join(folder, "dist"), { gitignore: true });
  expect(await guest(FILES)).toBe("app.js\n");
});

test("an upload without delete moves the guest's branch, though the host has packed it", async () => {
  const { folder, host, guest, upload } = await uploadedRepository(TRACKED, {}, "git switch -qc fix/a");
  host("git commit -q --allow-empty -m second; git gc -q");
  await upload(folder);
  expect(await guest("git log --format=%s")).toBe("second\nfirst\n");
});

test("an upload leaves in the guest what the last download omitted, until the host changes it", async () => {
  const { folder, host, guest, upload, download } = await uploadedRepository(TRACKED, SYNC);
  await guest('ln -s /etc outside; git config alias.theirs status; GIT_SEQUENCE_EDITOR="echo break >" git rebase -qi HEAD');
  await download(folder, SYNC);
  for (const options of [SYNC, { delete: true }]) await upload(folder, options);
  expect(await guest("git rebase --continue 2>/dev/null; git theirs --short")).toBe("?? outside\n");
  host("git config alias.mine status");
  await upload(folder, SYNC);
  expect(await guest("git config --get-regexp alias")).toBe("alias.mine status\n");
});

test("a damaged index is named, at either end", async () => {
  const { folder, host, guest, upload, download } = await uploadedRepository(TRACKED);
  await guest("echo damaged >.git/index");
  await expect(download(tempFolder(), { gitignore: true })).rejects.toThrow(/\.git\/index.*damaged/);
  host("echo damaged >.git/index");
  await expect(upload(folder, { gitignore: true })).rejects.toThrow(/\.git: the repository cannot be read/);
});

test("a worktree is refused by name, and its files alone can go up and come back", async () => {
  const [{ folder, host }, { upload, download, guest, runtime, handle, top }] = [repositoryWith(TRACKED), await gitGuest()];
  const worktree = join(folder, "trees/side");
  host("git worktree add -q trees/side; touch trees/side/.env");
  for (const options of [{}, SYNC]) expect((await rejectionOf(upload(worktree, options))).message).toMatch(/is a git worktree.*exclude: \[".git"\]/);
  await expect(runtime.fs(handle).stat(top)).rejects.toMatchObject({ code: "ENOENT" });

  await upload(worktree, { ...SYNC, exclude: [".git"] });
  expect(await guest(FILES)).toBe(onHost(worktree, GIT_LISTS));
  await guest("echo edited >fixture.log; git init -q; git add --force .");
  expect(await download(worktree, SYNC)).toMatchObject({ omitted: [{ path: ".git" }] });
  expect(onHost(worktree, "git status --short --ignored")).toBe(" M fixture.log\n!! .env\n");
  expect(await upload(folder, {}, "/main")).toMatchObject({ omitted: [{ path: "trees/side/.git", reason: "git-worktree" }] });
});

test("a clone that borrows its objects is refused by name", async () => {
  const [{ folder }, { upload }, clone] = [repositoryWith(TRACKED), await gitGuest(), tempFolder()];
  onHost(clone, `git clone -q --shared ${folder} .`);
  await expect(upload(clone)).rejects.toThrow(/alternates: this repository borrows/);
});
