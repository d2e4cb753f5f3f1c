import { describe, expect, test } from "vitest";
import { listed, project } from "../support/checkpoints";
import { repositoryWith } from "../support/repositories";
import { rejectionOf, tempFolder } from "../support/sandboxes";
import { hostTree } from "../support/trees";

const FILES = { ".gitignore": ".env\n*.pyc\n", "a": "a\n", "b": "b\n", "d/c": "c\n", "d/e": "e\n", "hooks/pre-commit": "ours\n" };

/** A repository on the host, and its copy in a workspace that has a checkpoint of it. */
async function shared(prepare = ":") {
  const [{ folder, host }, guest] = [repositoryWith(FILES), await project()];
  host(`echo secret >.env; ${prepare}`);
  await guest.runtime.uploadDirectory(guest.handle, folder, guest.place.cwd, { gitignore: true });
  const since = await guest.workspace.checkpoint();
  return { ...guest, folder, host, apply: (options?) => guest.workspace.applyTo(folder, { since, ...options }) };
}

describe("applyTo", () => {
  test("brings the changes, keeps the host's other edits, and can be repeated", async () => {
    const { sh, host, apply, folder } = await shared("chmod 2750 d; chmod 600 a");
    await sh("echo new >a; chmod +x d/c; rm -r b hooks; mkdir -p b/x cache; echo f >b/x/f; ln -s ../a d/link; echo guest >.env; touch cache/x.pyc; git add -A; git commit -qm guest");
    host("echo mine >d/e; echo mine >hooks/own; chmod 640 a; chmod 2770 d");
    const result = await apply();
    expect([listed(result), result.omitted]).toEqual([["modified a", "deleted b", "added b/x/f", "modified d/c", "added d/link", "deleted hooks/pre-commit"], []]);
    expect(host("cat d/link b/x/f d/e .env; stat -c %a a d d/c; ls . hooks; git log --format=%s")).toBe("new\nf\nmine\nsecret\n640\n2770\n755\n.:\na\nb\nd\nhooks\n\nhooks:\nown\nfirst\n");
    const applied = hostTree(folder);
    await apply();
    expect(hostTree(folder)).toEqual(applied);
  });

  test.for([
    ["echo g >a", "echo h >a", "a"],
    ["echo g >a", "rm a", "a"],
    ["echo g >a", "chmod +x a", "a"],
    ["rm a", "echo h >a", "a"],
    ["echo g >new", "echo h >new", "new"],
    ["echo g >new", "mkdir new; touch new/own", "new"],
    ["mkdir new; touch new/g", "echo h >new", "new"],
    ["rm -r d; echo g >d", "touch d/own", "d"],
    ["touch d/g", "mv d moved; ln -s moved d", "d"],
    ["echo '' >.gitignore; echo g >.env", ":", ".env"],
  ])("`%s` in the guest and `%s` on the host are a conflict, which changes nothing", async ([inGuest, onHost, path]) => {
    const { sh, host, apply, folder } = await shared();
    await sh(`${inGuest}; echo also >b`);
    host(onHost);
    const before = hostTree(folder);
    expect(await rejectionOf(apply())).toMatchObject({ code: "conflict", paths: [path] });
    expect(hostTree(folder)).toEqual(before);
    await apply({ overwrite: true });
    const show = `cat b ${path} 2>&1 || :`;
    expect(host(show)).toBe(await sh(show));
  });

  test("has the guards of a download", async () => {
    const { sh, host, apply, runtime, handle, folder, workspace } = await shared("git config core.hooksPath hooks");
    await sh("echo evil >hooks/pre-commit; ln -s /etc/passwd out; mkdir -p .GIT bare/objects bare/refs; touch .GIT/config bare/objects/x bare/refs/x bare/config; echo 'ref: refs/heads/x' >bare/HEAD; echo x >setuid; chmod 4755 setuid; echo >.gitignore");
    await expect(apply({ maxBytes: 1 })).rejects.toMatchObject({ code: "limitExceeded" });
    await expect(apply({ maxEntries: 1 })).rejects.toMatchObject({ code: "limitExceeded" });
    const result = await apply();
    expect(listed(result)).toEqual(["modified .gitignore", "added setuid"]);
    expect(result.omitted).toEqual(expect.arrayContaining([{ path: "out", reason: "outside-link" }, ...[".GIT", "hooks/pre-commit", "bare/HEAD"].map((path) => ({ path, reason: "unsafe-for-git" }))]));
    expect(host("cat hooks/pre-commit; stat -c %a setuid; ls -A")).toBe("ours\n755\n.env\n.git\n.gitignore\na\nb\nd\nhooks\nsetuid\n");

    const next = await runtime.uploadDirectory(handle, folder, await workspace.resolve(), { gitignore: true });
    expect(next.omitted).toEqual([{ path: ".env", reason: "unignored-by-guest" }]);
  });

  test("needs a folder, and a checkpoint", async () => {
    const { workspace, folder } = await shared();
    await expect(workspace.applyTo(`${tempFolder()}/absent`, { since: await workspace.checkpoint() })).rejects.toMatchObject({ errno: "ENOENT" });
    await expect(workspace.applyTo(folder, {})).rejects.toThrow("`since` must be a checkpoint");
  });
});
