import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { DESCRIBE, listed, project, STORE, withShell } from "../support/checkpoints";
import { eventually, MIB } from "../support/observe";
import { poolOn } from "../support/pools";
import { privateSandbox } from "../support/private-cloud";
import { DEBIAN, rejectionOf, unique } from "../support/sandboxes";

const EDITS = readFileSync(new URL("../support/edits.py", import.meta.url), "utf8");
/** What git records: no empty folder, and of a mode only whether its owner may run the file. */
const AS_GIT_SEES = "find . ! -type d -printf '%y %p %l ' \\( -perm -100 -printf 'x\\n' -o -printf '\\n' \\) | sort; find . -type f -print0 | sort -z | xargs -0r sha256sum";
const objectsIn = async (sh) => Number(await sh(`ls ${STORE}/objects | wc -l`, { user: 0 }));

test.for(["1", "2", "3"])("after random edits with seed %s, a restore equals a copy, and the patch turns the old tree into the new", async (seed) => {
  const { workspace, sh, describe } = await project();
  const states = [];
  for (let round = 0; round < 6; round++) {
    await sh(`python3 - ${process.env.TESTBED_SEED ?? ""}${seed}.${round} 40`, { stdin: EDITS });
    const toNow = states.length > 0 && (await workspace.diff(states.at(-1).checkpoint));
    const copy = `/var/tmp/${unique()}`;
    await sh(`cp -a . ${copy}`);
    states.push({ checkpoint: await workspace.checkpoint(), description: await describe(), copy });
    const between = toNow && (await workspace.diff(states.at(-2).checkpoint, { to: states.at(-1).checkpoint }));
    if (between) expect([between.changes, between.patch.equals(toNow.patch)]).toEqual([toNow.changes, true]);
  }
  for (const [from, to] of [[0, 1], [1, 5], [4, 2], [3, 4]].map((pair) => pair.map((index) => states[index]))) {
    const { patch } = await workspace.diff(from.checkpoint, { to: to.checkpoint });
    const applied = await sh(`cp -a ${from.copy} ${from.copy}.new; cd ${from.copy}.new; find . -mindepth 1 -type d -empty -delete; git apply --whitespace=nowarn; ${AS_GIT_SEES}; rm -r ${from.copy}.new`, { stdin: patch });
    expect(applied).toBe(await sh(AS_GIT_SEES, { cwd: to.copy }));
  }
  let present = states.at(-1);
  for (const state of [2, 0, 5, 3, 1].map((index) => states[index])) {
    const undone = await workspace.restore(state.checkpoint);
    expect(await describe()).toBe(state.description);
    expect(await workspace.diff(undone, { to: present.checkpoint, includeIgnored: true })).toMatchObject({ changes: [] });
    present = state;
  }
});

describe("restore", () => {
  test("undoes a commit, an uninstall and the removal of the folder itself", async () => {
    const { workspace, sh, describe, place } = await project("git init -q; echo .venv >.gitignore; mkdir .venv empty; echo lib >.venv/lib; git add .; git commit -qm first");
    const [before, description] = [await workspace.checkpoint(), await describe()];
    await sh("rm .venv/lib; echo x >x; git add x; git commit -qm second");
    await workspace.restore(before);
    expect(await describe()).toBe(description);
    await sh(`rm -r ${place.cwd}`, { user: 0, cwd: "/" });
    await sh(`chown 0 ${place.cwd.replace(/\/project$/, "")}`, { user: 0, cwd: "/" });
    await workspace.restore(before);
    expect([await describe(), await sh("git log --format=%s")]).toEqual([description, "first\n"]);
  });

  test("touches only what differs, and sees a change that keeps a file's size and time", async () => {
    const { workspace, sh } = await project("mkdir same; echo a >same/file; echo old >edited; echo b >mode; touch -d @1 edited");
    const before = await workspace.checkpoint();
    await sh("echo new >edited; touch -d @1 edited; chmod +x mode");
    const stamps = () => sh("stat -c '%i %z' same same/file; stat -c '%i %y' mode");
    const untouched = await stamps();
    await workspace.restore(before);
    expect([await stamps(), await sh("cat edited; ls -A; find edited -newer mode")]).toEqual([untouched, "old\nedited\nmode\nsame\nedited\n"]);
  });

  test("copes with what the user has locked, and follows no link out of the folder", async () => {
    const outside = `/var/tmp/${unique()}`;
    const { workspace, sh, place } = await project(`mkdir ${outside} d locked; echo theirs >${outside}/file; echo ours >d/file; echo f >f; echo s >locked/secret; chmod 0 locked/secret locked`);
    const describe = () => sh(DESCRIBE, { user: 0 });
    const [description, before] = [await describe(), await workspace.checkpoint()];
    await sh(`rm -r d f; ln -s ${outside} d; ln ${outside}/file f; chmod 700 locked; rm -f locked/secret; mkdir -p new/deep; mkfifo new/deep/fifo; touch new/deep/x; chmod -R a-w new`);
    await workspace.restore(before);
    expect(await describe()).toBe(description);

    await sh(`mv ${place.cwd} ${place.cwd}.moved; ln -s ${outside} ${place.cwd}`, { user: 0, cwd: "/" });
    await expect(workspace.restore(before)).rejects.toMatchObject({ code: "checkpointNotFound" });
    expect(await sh(`ls ${outside}; cat ${outside}/file`)).toBe("file\ntheirs\n");
  });

  test("leaves alone what was excluded, which is how to pass a file that the user cannot read", async () => {
    const { workspace, sh } = await project("echo a >a; mkdir cache; echo 1 >cache/x");
    await sh("echo s >roots; chmod 600 roots", { user: 0 });
    await expect(workspace.checkpoint()).rejects.toMatchObject({ errno: "EACCES", message: expect.stringContaining("project/roots") });
    const before = await workspace.checkpoint({ exclude: ["./roots\r\ncache/"] });
    await sh("echo b >a; echo 2 >cache/x");
    expect(listed(await workspace.diff(before))).toEqual(["modified a"]);
    await workspace.restore(before);
    expect(await sh("cat a cache/x; ls")).toBe("a\n2\na\ncache\nroots\n");
  });

  test("does all the rest when something excluded is in the way, and says where", async () => {
    const { workspace, sh } = await project("echo a >a; echo z >z");
    const before = await workspace.checkpoint({ exclude: ["*.db"] });
    await sh("rm a z; mkdir a; touch a/x.db");
    await expect(workspace.restore(before)).rejects.toThrow('"a" was not restored');
    expect(await sh("cat z; ls a")).toBe("z\nx.db\n");
  });

  test("works on another file system than the store's", async () => {
    const { workspace, sh, describe } = withShell(await project(), { cwd: `/tmp/${unique()}` });
    await workspace.create();
    await sh("echo old >file");
    const [before, description] = [await workspace.checkpoint(), await describe()];
    await sh("echo new >file");
    await workspace.restore(before);
    expect(await describe()).toBe(description);
  });
});

describe("diff", () => {
  const CHANGE_ALL = "for file in a.log kept.log own.tmp sub/b.txt sub/keep.log 'x{a,b}' xa build/tracked build/other; do echo more >>\"$file\"; done; mkdir .venv; echo '*' >.venv/.gitignore";
  const RULES = "mkdir sub build; printf '*.log\\r\\nbuild/\\nx{a,b}\\n' >.gitignore; printf '*.txt\\n!keep.log\\n' >sub/.gitignore; touch kept.log build/tracked";

  test.for([2, 4])("leaves out what git ignores, with an index of version %s", async (version) => {
    const { workspace, sh, runtime, handle, place } = await project(`git init -q; ${RULES}; echo '*.tmp' >.git/info/exclude; git add -f .; git update-index --index-version ${version}; git commit -qm first`);
    const inner = runtime.workspace(handle, { ...place, cwd: `${place.cwd}/sub` });
    const [before, innerBefore] = [await workspace.checkpoint(), await inner.checkpoint()];
    await sh(`${CHANGE_ALL}; touch sub/c.log`);
    const paths = (await sh("git status --porcelain -uall | cut -c4- | sort")).trim().split("\n");
    await sh("git commit -qam second");
    expect((await workspace.diff(before)).changes.map(({ path }) => path)).toEqual(paths);
    expect(listed(await inner.diff(innerBefore))).toEqual(["added keep.log"]);
    expect(listed(await workspace.diff(before, { includeIgnored: true })).join()).toMatch(/^(?!.*\.git\/).*added a\.log/);
    expect(listed(await workspace.diff(before, { includeGit: true })).join()).toMatch(/^(?!.*a\.log).*modified \.git\/index/);
  });

  test("takes a .gitignore outside a repository too, and is not blinded by a new rule", async () => {
    const { workspace, sh } = await project(`${RULES}; echo 1 >source`);
    const before = await workspace.checkpoint();
    await sh(`${CHANGE_ALL}; echo source >>.gitignore; echo 2 >source`);
    expect(listed(await workspace.diff(before))).toEqual(["modified .gitignore", "added own.tmp", "modified source", "added sub/keep.log", "added xa"]);
  });

  test("refuses a patch that is too large, and still lists its changes", async () => {
    const { workspace, sh } = await project();
    const before = await workspace.checkpoint();
    await sh("truncate -s 200M large");
    await expect(workspace.diff(before)).rejects.toMatchObject({ code: "limitExceeded" });
    expect(await workspace.diff(before, { changesOnly: true })).toEqual({ changes: [{ path: "large", kind: "added" }], patch: Buffer.alloc(0) });
  });
});

describe.concurrent("the store", () => {
  test("keeps content once, names each checkpoint once, and frees what a removal leaves unused", async (context) => {
    const { workspace, sh } = withShell(await privateSandbox(context, { image: DEBIAN }), { cwd: "/home/agent" });
    await sh("rm -rf .[!.]*; echo same >a; echo same >b; truncate -s 100M sparse");
    const first = await workspace.checkpoint({ name: "one" });
    expect(first).toEqual({ id: expect.stringMatching(/^\w{32}$/), name: "one", createdAt: expect.stringMatching(/^20.*Z$/) });
    expect([await objectsIn(sh), Number.parseInt(await sh(`du -sk ${STORE}`, { user: 0 })) < 2000]).toEqual([3, true]);
    await sh("echo other >b");
    await expect(workspace.checkpoint({ name: "one" })).rejects.toMatchObject({ code: "checkpointExists" });
    const [second, third] = [await workspace.checkpoint(), await workspace.checkpoint({ name: "one", replace: true })];
    expect([await workspace.listCheckpoints(), await objectsIn(sh)]).toEqual([[second, third], 4]);

    for (const checkpoint of [second, "one", "one"]) await workspace.removeCheckpoint(checkpoint);
    expect(await objectsIn(sh)).toBe(0);
    await expect(workspace.restore("one")).rejects.toMatchObject({ code: "checkpointNotFound" });
    // What the last scan saw must not pass for stored.
    const fresh = await workspace.checkpoint();
    await sh("rm a b");
    await workspace.restore(fresh);
    expect(await sh("cat a b")).toBe("same\nother\n");
  });

  test("reports its own damage, and puts no damaged file in the folder", async (context) => {
    const { workspace, sh } = withShell(await privateSandbox(context, { image: DEBIAN }), { cwd: "/home/agent" });
    await sh("echo precious >file");
    const before = await workspace.checkpoint();
    await sh(`echo present >file; sed -i s/precious/damaged!/ $(grep -rl precious ${STORE}/objects)`, { user: 0 });
    await sh("chown -R agent /var/lib/microsandbox-*/checkpoints-1000", { user: 0 });
    await expect(workspace.restore(before)).rejects.toMatchObject({ code: "checkpointDamaged" });
    await expect(buffer(workspace.exportCheckpoint(before))).rejects.toMatchObject({ code: "checkpointDamaged" });
    expect(await sh("cat file")).toBe("present\n");
  });

  test("gives a pool's next tenant the set-up's checkpoints, and none of the last tenant's", async (context) => {
    const place = { cwd: "/root" };
    const { runtime, pool } = await poolOn(context, { reuse: true, setup: (handle) => runtime.workspace(handle, place).checkpoint({ name: "base" }) });
    for (let tenant = 0; tenant < 2; tenant++) {
      await using lease = await pool.acquire();
      const workspace = runtime.workspace(lease.handle, place);
      expect(await workspace.listCheckpoints()).toMatchObject([{ name: "base" }]);
      await workspace.restore("base");
      expect(await workspace.fs.readdir(".")).toEqual([]);
      await workspace.fs.writeFile("secret", "x");
      await workspace.checkpoint({ name: "turn" });
      await workspace.removeCheckpoint("base");
    }
  });
});

describe("a checkpoint travels", () => {
  const RICH = `python3 - rich 120; mkdir -p ${"long-name/".repeat(15)}; head -c 3000000 /dev/urandom >large`;

  test("to another cloud, with only what that one lacks, and nothing there is lost", async (context) => {
    const source = await project();
    await source.sh(RICH, { stdin: EDITS });
    const target = await privateSandbox(context, { image: DEBIAN });
    const fork = withShell(target, { cwd: "/srv/new/project" });
    const first = await source.workspace.checkpoint({ name: "base" });
    expect(await source.workspace.copyTo(fork.workspace, { checkpoint: "base" })).toEqual(first);
    expect([await fork.describe(), await fork.workspace.listCheckpoints()]).toEqual([await source.describe(), [first]]);

    await Promise.all([source.sh("mv large moved; echo x >small"), fork.sh("echo own >own")]);
    await target.cloud.clearRequests();
    await source.workspace.copyTo(fork.workspace);
    expect((await target.cloud.requests()).bytes.toGuest).toBeLessThan(MIB / 20);
    expect(await fork.describe()).toBe(await source.describe());
    await fork.workspace.restore((await fork.workspace.listCheckpoints()).at(-1));
    expect(await fork.sh("cat own")).toBe("own\n");
    await expect(source.workspace.copyTo(target.handle)).rejects.toThrow("must be a workspace");
    await expect(source.workspace.copyTo(fork.workspace, { checkpoint: "absent" })).rejects.toMatchObject({ code: "checkpointNotFound" });
  });

  test("as an archive that tar reads, and that comes back as the same checkpoint", async () => {
    const [source, target, unpacked] = await Promise.all([project(), project(), project()]);
    await source.sh(RICH, { stdin: EDITS });
    const checkpoint = await source.workspace.checkpoint({ name: "kept" });
    expect(await target.workspace.importCheckpoint(source.workspace.exportCheckpoint(checkpoint))).toEqual(checkpoint);
    await target.workspace.restore("kept");
    expect(await unpacked.sh("tar -xp", { stdin: await buffer(source.workspace.exportCheckpoint("kept")) })).toBe("");
    expect([await target.describe(), await unpacked.describe()]).toEqual([await source.describe(), await source.describe()]);
  });

  test("from any tar archive, unless that is cut, changed, compressed or leads outside", async () => {
    const { workspace, sh, runtime, handle, place, describe } = await project("mkdir d; echo content >d/file; ln d/file hard; ln -s /etc link");
    const tar = async (args) => (await runtime.exec(handle, `tar ${args}`, { ...place, encoding: "buffer" })).stdout;
    const [description, plain, exported] = [await describe(), await tar("-c ."), await buffer(workspace.exportCheckpoint(await workspace.checkpoint()))];
    const cases = [
      [exported.subarray(0, -1024), "cut short"],
      [exported.subarray(0, 2100), "not a whole tar"],
      [Buffer.alloc(0), "cut short"],
      [Buffer.from(exported.toString("latin1").replace("content", "changed"), "latin1"), "not those of the checkpoint"],
      [Buffer.from(exported.toString("latin1").replace("checkpoint 1", "checkpoint 2"), "latin1"), "later release"],
      [gzipSync(exported), "createGunzip"],
      [await tar("-cP ../project/hard"), "does not lead"],
      [await tar("-c link link/passwd"), "beneath a file or a link"],
      ["./saved.tar", "must be bytes"],
      [Readable.from(["text"]), "must be bytes"],
    ];
    for (const [archive, words] of cases) expect((await rejectionOf(workspace.importCheckpoint(archive))).message).toContain(words);
    expect(await workspace.listCheckpoints()).toHaveLength(1);
    await sh("rm -r *");
    await workspace.restore(await workspace.importCheckpoint(plain));
    expect(await describe()).toBe(description);
  });
});

test("a removal does not wait for an export that is not being read, and its space is freed after that", async (context) => {
  const { workspace, sh } = withShell(await privateSandbox(context, { image: DEBIAN }), { cwd: "/home/agent" });
  await sh("truncate -s 40M large");
  const exported = workspace.exportCheckpoint(await workspace.checkpoint());
  await once(exported, "readable");
  const before = await objectsIn(sh);
  await sh("echo new >small");
  await workspace.removeCheckpoint(await workspace.checkpoint());
  await buffer(exported);
  await eventually(() => objectsIn(sh)).toBe(before);
});

test("a sparse file that would be imported as other bytes is refused", async () => {
  const { workspace, sh } = await project("truncate -s 5M sparse");
  await sh("tar -cSf ../sparse.tar --format=pax sparse", { user: 0 });
  await expect(workspace.importCheckpoint(await workspace.fs.readFile("../sparse.tar"))).rejects.toThrow("sparse file");
});
