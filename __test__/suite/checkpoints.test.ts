import { buffer } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { listed, withShell } from "../support/checkpoints";
import { crash } from "../support/outages";
import { isNative, newRuntime, NONROOT, ON_MICROVM, ONE_PROGRAM, ownSandbox, sharedSandbox, unique } from "../support/sandboxes";

describe.skipIf(!isNative)("checkpoints", () => {
  test("they outlast a crash and the clearing of temporary folders, and no other user can read them", ON_MICROVM, async () => {
    const sandbox = await ownSandbox({ image: NONROOT });
    const { workspace, sh } = withShell(sandbox, { cwd: "/home/agent" });
    await sh("mkdir d; echo kept >d/file; ln -s d/file link");
    const { id } = await workspace.checkpoint({ name: "turn 7/é" });
    await sh("rm -r d link; echo new >new");
    await sh("rm -rf /tmp/* /var/tmp/*; sync", { user: 0 });
    await crash(sandbox);
    await sandbox.runtime.start(sandbox.handle);

    const elsewhere = newRuntime().workspace(sandbox.handle, { cwd: "/home/./agent/" });
    expect(listed(await elsewhere.diff(id))).toEqual(["deleted d/file", "deleted link", "added new"]);
    await elsewhere.restore("turn 7/é");
    expect(await sh("ls; cat link")).toBe("d\nlink\nkept\n");
    const store = (await sh("echo /var/lib/microsandbox-*/checkpoints-1000", { user: 0 })).trim();
    expect(await sh(`ls ${store} 2>&1 || :`, { user: 1001, cwd: "/" })).toContain("Permission denied");
    expect(await sandbox.runtime.workspace(sandbox.handle, { cwd: "/home/agent", user: 0 }).listCheckpoints()).toEqual([]);
  });

  test("they need nothing of the image, and the root can be the workspace", ON_MICROVM, async () => {
    const { runtime, handle } = await ownSandbox({}, { image: ONE_PROGRAM });
    const workspace = runtime.workspace(handle, { cwd: "/" });
    const before = await workspace.checkpoint();
    await workspace.fs.writeFile("new", "text");
    expect(listed(await workspace.diff(before))).toEqual(["added new"]);

    const other = await sharedSandbox();
    const fork = other.runtime.workspace(other.handle, { cwd: `/srv/${unique()}` });
    await workspace.copyTo(fork);
    await workspace.restore(await workspace.importCheckpoint(await buffer(workspace.exportCheckpoint(before))));
    expect([await fork.fs.readFile("new", "utf8"), await workspace.fs.readdir(".")]).toEqual(["text", expect.not.arrayContaining(["new"])]);
  });
});
