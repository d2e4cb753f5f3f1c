import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { eventually, MIB, outputOf, sha256 } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { tempFolder } from "../support/sandboxes";
import { crowd, folderWith, hostTree } from "../support/trees";

const TEXT = Buffer.from(Array.from({ length: 340_000 }, (_, line) => `export const value${line} = compute(${line});\n`).join(""));
const PATH = "/var/tmp/file";

async function onSlowLink(context) {
  const sandbox = await privateSandbox(context);
  const { cloud, runtime, handle } = sandbox;
  await cloud.setBandwidth(30);
  const bytes = async () => (await cloud.requests()).bytes;
  return { ...sandbox, bytes, upload: (data, options?) => runtime.uploadFile(handle, data, PATH, options), download: () => runtime.downloadFile(handle, PATH) };
}

test.concurrent("on a slow link, text is compressed both ways", async (context) => {
  const sandbox = await onSlowLink(context);
  await sandbox.upload(TEXT, { mode: 0o4755 });
  expect(await outputOf(sandbox, `stat -c %a ${PATH}; sha256sum <${PATH}`)).toBe(`4755\n${sha256(TEXT)}  -\n`);
  expect(sha256(await sandbox.download())).toBe(sha256(TEXT));
  for (const bytes of Object.values(await sandbox.bytes())) expect(bytes).toBeLessThan(TEXT.length * 0.7);
});

test("on a slow link, a folder of text is compressed both ways", async (context) => {
  const { runtime, handle, bytes } = await onSlowLink(context);
  const [source, copy] = [folderWith(crowd(TEXT.toString("utf8", 0, TEXT.length / 40))), tempFolder()];
  await runtime.uploadDirectory(handle, source, "/app");
  await runtime.downloadDirectory(handle, "/app", copy);
  expect(hostTree(copy)).toEqual(hostTree(source));
  for (const count of Object.values(await bytes())) expect(count).toBeLessThan(TEXT.length * 0.7);
});

test.concurrent("a file arrives whole when its last part does not shrink", async (context) => {
  const sandbox = await onSlowLink(context);
  const data = Buffer.concat([TEXT.subarray(0, 7 * MIB), randomBytes(3 * MIB + 1)]);
  await sandbox.upload(data);
  expect(sha256(await sandbox.download())).toBe(sha256(data));
});

test.concurrent("a file that takes the path during a download is no part of it", async (context) => {
  const sandbox = await onSlowLink(context);
  await sandbox.upload(TEXT);
  await outputOf(sandbox, `tr a-z A-Z <${PATH} >${PATH}.new`);
  const download = sandbox.download();
  await eventually(async () => (await sandbox.bytes()).toClient).toBeGreaterThan(MIB);
  expect(await outputOf(sandbox, `mv ${PATH}.new ${PATH}; head -c 6 ${PATH}`)).toBe("EXPORT");
  expect(sha256(await download)).toBe(sha256(TEXT));
});
