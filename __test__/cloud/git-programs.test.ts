// Nothing that a guest puts in a git directory makes the host's git run a program.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gitGuest, onHost, repositoryWith, uploadedRepository } from "../support/repositories";
import { tempFolder } from "../support/sandboxes";
import { hostTree } from "../support/trees";

/** What a user does next. Any step may fail. */
const EVERYDAY = ["status", "diff", "checkout -- .", "commit --allow-empty -m next", "rebase --continue", "fetch --all", "submodule update"]
  .map((step) => `git ${step} || :`)
  .join("; ");

/** `bait` is a program in the guest's tree that leaves a mark on the host, and `hook FOLDER` makes a hook of it. */
function trap() {
  const mark = join(tempFolder(), "ran");
  const prelude = `printf '#!/bin/sh\\ntouch ${mark}\\n' >bait; chmod +x bait; run='touch ${mark} #'; hook() { mkdir -p $1; cp bait $1/pre-commit; };`;
  return { prelude, hasRun: () => existsSync(mark) };
}

/** gitformat-index(5) has the layout. A path of the same length is put in the place of one that git accepted. */
const FORGE_INDEX = `python3 -c "
import hashlib
body = open('.git/index', 'rb').read()[:-20].replace(b'xgit/', b'.git/')
open('.git/index', 'wb').write(body + hashlib.sha1(body).digest())"`;

/** The guest's commands, the folder where git is then run, and what is reported. */
const CASES = {
  "a hook": ["hook .git/hooks", ".", ".git/hooks/pre-commit"],
  "core.fsmonitor": ['git config core.fsmonitor "$run"', ".", ".git/config"],
  "an included file": ['git config -f more core.fsmonitor "$run"; git config include.path ../more', ".", ".git/config"],
  "a remote's program": ['git remote add origin .; git config remote.origin.uploadpack "$run"', ".", ".git/config"],
  "a link for hooks": ["hook mine; rm -r .git/hooks; ln -s ../mine .git/hooks", ".", ".git/hooks"],
  "a common directory": ["cp -r .git .common; hook .common/hooks; echo ../.common >.git/commondir", ".", ".git/commondir"],
  "a step of a rebase": ['GIT_SEQUENCE_EDITOR="echo break >" git rebase -qi HEAD; echo "exec $run" >.git/rebase-merge/git-rebase-todo', ".", ".git/rebase-merge"],
  "an index that checks a hook out": [`hook xgit/hooks; git add xgit; rm -r xgit; ${FORGE_INDEX}`, ".", ".git/index"],
  "a repository further down": ["git init -q a/b; hook a/b/.git/hooks", "a/b", "a/b/.git/hooks/pre-commit"],
  "a .git file": ["mkdir a; cp -r .git store; hook store/hooks; echo 'gitdir: ../store' >a/.git", "a", "store/hooks/pre-commit"],
  "a .git link": ["mkdir a; cp -r .git store; hook store/hooks; ln -s ../store a/.git", "a", "a/.git"],
  "a bare repository": ['cp -r .git docs; git config -f docs/config core.worktree ..; git config -f docs/config core.fsmonitor "$run"', "docs", "docs/config"],
  "a submodule's hook": ["git clone -q . /tmp/$$; git -c protocol.file.allow=always submodule -q add /tmp/$$ lib; hook .git/modules/lib/hooks", "lib", ".git/modules/lib/hooks/pre-commit"],
};

for (const isNew of [false, true]) {
  test.for(Object.entries(CASES))(`%s is left out of ${isNew ? "a new" : "an existing"} repository`, async ([, [commands, where, path]]) => {
    const [repository, { prelude, hasRun }] = [await uploadedRepository({ file: "1" }), trap()];
    await repository.guest(`${prelude} ${commands}`);
    const folder = isNew ? tempFolder() : repository.folder;
    const { omitted } = await repository.download(folder, { delete: true, links: "all", overwrite: true });
    onHost(join(folder, where), EVERYDAY);
    expect(hasRun()).toBe(false);
    expect(omitted).toContainEqual({ path, reason: "unsafe-for-git" });
    expect(onHost(folder, "git log --format=%s --reverse")).toMatch(/^first\n/);
  });
}

test("a name that some file system takes for .git or for a part of it is left out", async () => {
  const spellings = ["a/.GIT", "b/.git.", "c/git~1", "d/.g\u200cit", ".git/HOOKS", ".git/Config"];
  const { download } = await gitGuest(`git init -q; for path in ${spellings.join(" ")}; do mkdir -p $path; touch $path/pre-commit; done`);
  const folder = tempFolder();
  expect((await download(folder)).omitted.map(({ path }) => path)).toEqual(spellings.toSorted());
  expect(Object.keys(hostTree(folder)).filter((path) => path.endsWith("pre-commit"))).toEqual([]);
});

test("a bare repository cannot be put together over two downloads", async () => {
  const [{ folder, guest, download }, { prelude, hasRun }] = [await uploadedRepository({ file: "1" }), trap()];
  await guest(`${prelude} cp -r .git docs; rm docs/HEAD; git config -f docs/config core.worktree ..; git config -f docs/config core.fsmonitor "$run"`);
  await download(folder);
  await guest("rm -r docs/*; cp .git/HEAD docs");
  expect(await download(folder)).toMatchObject({ omitted: [{ path: "docs/HEAD" }] });
  onHost(join(folder, "docs"), EVERYDAY);
  expect(hasRun()).toBe(false);
});

test.for([
  ["core.hooksPath", "git config core.hooksPath .hooks", "hook .hooks", ".hooks/pre-commit"],
  ["a hook that is a link", "echo >check; chmod +x check; ln -s ../../check .git/hooks/pre-commit", "cp bait check", "check"],
  ["include.path", "git config include.path ../.gitconfig", 'git config -f .gitconfig core.fsmonitor "$run"', ".gitconfig"],
])("a file of the work tree that the host's git trusts through %s is left out", async ([, prepare, commands, path]) => {
  const [{ folder, host, guest, download }, { prelude, hasRun }] = [await uploadedRepository({ file: "1" }, {}, prepare), trap()];
  await guest(`${prelude} ${commands}`);
  expect(await download(folder)).toMatchObject({ omitted: [{ path, reason: "unsafe-for-git" }] });
  host(EVERYDAY);
  expect(hasRun()).toBe(false);
});

test("the host's own hooks and settings stay, and are not reported while the guest leaves them alone", async () => {
  const prepare = "echo mine >.git/hooks/pre-push; git config alias.s status";
  const { folder, host, guest, download } = await uploadedRepository({ file: "1" }, {}, prepare);
  expect(await download(folder)).toMatchObject({ omitted: [] });
  await guest("rm -r .git/hooks .git/config");
  await download(folder, { delete: true });
  expect(host("cat .git/hooks/pre-push; git config alias.s")).toBe("mine\nstatus\n");
});

test("a new repository works, with its remote, its branch's upstream and its submodule", async () => {
  const [library, project, { upload, download }] = [repositoryWith({ code: "1" }), repositoryWith({ file: "1" }), await gitGuest()];
  project.host(`git -c protocol.file.allow=always submodule -q add ${library.folder} vendor/lib; git commit -qm second`);
  project.host("git remote add origin git@example.test:team/app.git; git remote add odd 'ext::sh -c false'; git config branch.main.remote origin");
  await upload(project.folder, { gitignore: true });
  const copy = tempFolder();
  await download(copy);
  const state = "git fsck; git status --short; git log --format=%H; git -C vendor/lib log --format=%H; git remote get-url origin; git config branch.main.remote";
  expect(onHost(copy, state)).toBe(project.host(state));
  expect(readFileSync(join(copy, ".git/config"), "utf8")).not.toContain("ext::");
});

test("a link into .git counts as leading outside", async () => {
  const { folder, guest, download } = await uploadedRepository({ file: "1" });
  await guest("ln -s .git/config report.xml");
  expect(await download(folder)).toMatchObject({ omitted: [{ path: "report.xml", reason: "outside-link" }] });
});
