import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { MIB, outputOf, sha256 } from "../support/observe";
import { cloudControls, isLocal, isNative, naming, NONROOT, ON_MICROVM, rejectionOf, sharedSandbox, tempFolder, unique } from "../support/sandboxes";

const guestFolder = () => `/var/tmp/${unique()}`;

describe("round trips", () => {
  test.each([0, 1, MIB / 2, MIB / 2 + 1, isLocal ? MIB + 7 : 9 * MIB + 7])("%i bytes, as a Buffer and by path", ON_MICROVM, async (size) => {
    const sandbox = await sharedSandbox();
    const { runtime, handle } = sandbox;
    const [content, host, guest] = [randomBytes(size), tempFolder(), guestFolder()];
    writeFileSync(join(host, "up"), content);
    await runtime.uploadFile(handle, content, `${guest}/new/folders/a`);
    await runtime.uploadFile(handle, join(host, "up"), `${guest}/b`);
    expect(await outputOf(sandbox, `cd ${guest}; cmp new/folders/a b && sha256sum <b`)).toBe(`${sha256(content)}  -\n`);

    const downloaded = await runtime.downloadFile(handle, `${guest}/b`);
    expect(Buffer.isBuffer(downloaded) && sha256(downloaded)).toBe(sha256(content));
    expect(await runtime.downloadFile(handle, `${guest}/b`, join(host, "down"))).toBeUndefined();
    expect(sha256(readFileSync(join(host, "down")))).toBe(sha256(content));
    expect(readdirSync(host).sort()).toEqual(["down", "up"]);
  });

  test("a view of a Buffer is sent as it was at the call", async () => {
    const { runtime, handle } = await sharedSandbox();
    const [whole, guest] = [Buffer.from("..before.."), guestFolder()];
    const view = whole.subarray(2, 8);
    const uploads = [
      runtime.uploadFile(handle, view, `${guest}/a`),
      runtime.uploadBundle(handle, { files: ["b", "c"].map((name) => ({ source: view, destination: `${guest}/${name}` })) }),
    ];
    whole.fill("!");
    await Promise.all(uploads);
    expect(await outputOf({ runtime, handle }, `cat ${guest}/*`)).toBe("before".repeat(3));
  });

  test("a path may hold any character", async () => {
    const { runtime, handle } = await sharedSandbox();
    const path = `${guestFolder()}/-a b'"$(x)*\n€/\\;`;
    await runtime.uploadFile(handle, Buffer.from("odd"), path);
    expect(await outputOf({ runtime, handle }, 'cat "$FILE"', { env: { FILE: path } })).toBe("odd");
    expect(String(await runtime.downloadFile(handle, path))).toBe("odd");
  });

  test("a file that does not know its size is read whole", async () => {
    const sandbox = await sharedSandbox();
    expect(String(await sandbox.runtime.downloadFile(sandbox.handle, "/proc/version"))).toBe(await outputOf(sandbox, "cat /proc/version"));
  });

  test("a shorter file replaces a longer one, which keeps its mode, in both directions", async () => {
    const sandbox = await sharedSandbox();
    const [guest, host] = [guestFolder(), join(tempFolder(), "file")];
    await outputOf(sandbox, `echo much longer >${guest}; chmod 750 ${guest}`);
    writeFileSync(host, "much longer", { mode: 0o600 });
    const { mode } = statSync(host);
    await sandbox.runtime.uploadFile(sandbox.handle, Buffer.from("short"), guest);
    await sandbox.runtime.downloadFile(sandbox.handle, guest, host);
    expect(await outputOf(sandbox, `stat -c '%a %s' ${guest}`)).toBe("750 5\n");
    expect([readFileSync(host, "utf8"), statSync(host).mode]).toEqual(["short", mode]);
  });

  test("the user's permissions do not limit a transfer, and its file is theirs unless an injected SDK writes it", async () => {
    const sandbox = await sharedSandbox(NONROOT);
    const path = `/etc/${unique()}`;
    await sandbox.runtime.uploadFile(sandbox.handle, Buffer.from("text"), path);
    expect(await outputOf(sandbox, `stat -c %u ${path}; test -w ${path} || echo read-only`)).toBe(isNative ? "1000\n" : "0\nread-only\n");
    const sealed = guestFolder();
    await outputOf(sandbox, `echo sealed >${sealed}; chmod 0 ${sealed}; ! cat ${sealed}`);
    expect(String(await sandbox.runtime.downloadFile(sandbox.handle, sealed))).toBe("sealed\n");
  });
});

describe("failures", () => {
  test.each([
    ["a missing guest file", "/nope/file", (runtime, handle, path) => runtime.downloadFile(handle, path)],
    ["a download of a folder", "/etc", (runtime, handle, path) => runtime.downloadFile(handle, path)],
    ["an upload onto a folder", "/etc", (runtime, handle, path) => runtime.uploadFile(handle, Buffer.from("x"), path)],
    ["an upload below a file", "/etc/passwd/x", (runtime, handle, path) => runtime.uploadFile(handle, Buffer.from("x"), path)],
    ["an upload to a full device", "/dev/full", (runtime, handle, path) => runtime.uploadFile(handle, Buffer.from("x"), path)],
  ])("%s has the SDK's name and code", async (_, path, call) => {
    const { runtime, handle } = await sharedSandbox();
    const error = await rejectionOf(call(runtime, handle, path));
    expect(error).toMatchObject({ name: "SandboxFsOpsError", code: "sandboxFsOps" });
    expect(error.message).toMatch(naming(path));
  });

  test("a missing host file or folder has the SDK's name and code, and costs the guest nothing", async () => {
    const sandbox = await sharedSandbox();
    const { runtime, handle } = sandbox;
    const [guest, missing] = [guestFolder(), join(tempFolder(), "missing", "file")];
    await outputOf(sandbox, `echo kept >${guest}`);
    for (const call of [() => runtime.uploadFile(handle, missing, guest), () => runtime.downloadFile(handle, guest, missing)]) {
      const error = await rejectionOf(call());
      expect(error).toMatchObject({ name: "IoError", code: "io" });
      expect(error.message).toMatch(naming(missing));
    }
    expect(await outputOf(sandbox, `cat ${guest}`)).toBe("kept\n");
  });

  test("a bundle is written in order, up to its first failure", async () => {
    const sandbox = await sharedSandbox();
    const guest = guestFolder();
    const files = ["a", "b", "a", "a/below", "c"].map((name, index) => ({ source: Buffer.from(`${index}`), destination: `${guest}/${name}` }));
    await expect(sandbox.runtime.uploadBundle(sandbox.handle, { files })).rejects.toMatchObject({ code: "sandboxFsOps" });
    expect(await outputOf(sandbox, `cd ${guest}; grep . *`)).toBe("a:2\nb:1\n");
  });

  async function expectKept(guest, failure) {
    const { runtime, handle } = await sharedSandbox();
    const host = tempFolder();
    writeFileSync(join(host, "file"), "kept");
    await expect(runtime.downloadFile(handle, guest, join(host, "file"))).rejects.toMatchObject(failure);
    expect(readdirSync(host)).toEqual(["file"]);
    expect(readFileSync(join(host, "file"), "utf8")).toBe("kept");
  }

  test("a failed download leaves its destination as it was", () => expectKept(guestFolder(), { code: "sandboxFsOps" }));

  test.skipIf(!isNative || isLocal)("so does one that is cut part-way", async () => {
    const [sandbox, guest] = [await sharedSandbox(), guestFolder()];
    await outputOf(sandbox, `head -c ${8 * MIB} /dev/zero >${guest}`);
    await (await cloudControls()).fault({ route: "agent", name: sandbox.handle.id, action: "cut", direction: "toClient", type: "core.fs.data", frame: 4 });
    await expectKept(guest, { message: expect.stringContaining("ended before its reply") });
  });
});

test("~ in a guest path is the home folder", async () => {
  const { runtime, handle: launched } = await sharedSandbox();
  const [homeDir, name] = [`/tmp/${unique()}`, unique()];
  const handle = { ...launched, homeDir };
  await runtime.uploadFile(handle, Buffer.from("a"), "~/a");
  await runtime.uploadBundle(handle, { files: [{ source: Buffer.from("b"), destination: "~/~b" }] });
  expect(await runtime.exec(handle, "pwd; cat a '~b'", { cwd: "~" })).toEqual({ output: `${homeDir}\nab`, exitCode: 0 });
  expect(String(await runtime.downloadFile(handle, "~/a"))).toBe("a");
  await runtime.uploadFile({ id: handle.id }, Buffer.from("c"), `~/${name}`);
  expect(String(await runtime.downloadFile(handle, `/root/${name}`))).toBe("c");
});
