import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { eventually, MIB, outputOf, sha256 } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { BUSYBOX, DEBIAN, MINIMAL } from "../support/sandboxes";

const TEXT = Buffer.from(Array.from({ length: 340_000 }, (_, line) => `export const value${line} = compute(${line});\n`).join(""));
const PATH = "/var/tmp/file";

async function onSlowLink(context, overrides) {
  const sandbox = await privateSandbox(context, overrides);
  const { cloud, runtime, handle } = sandbox;
  await cloud.setBandwidth(30);
  const bytes = async () => (await cloud.requests()).bytes;
  return { ...sandbox, bytes, upload: (data, options?) => runtime.uploadFile(handle, data, PATH, options), download: () => runtime.downloadFile(handle, PATH) };
}

test.concurrent.for([BUSYBOX, DEBIAN])("on a slow link, text is compressed both ways by the gzip of %s", async (image, context) => {
  const sandbox = await onSlowLink(context, { image });
  await sandbox.upload(TEXT, { mode: 0o4755 });
  expect(await outputOf(sandbox, `stat -c %a ${PATH}; sha256sum <${PATH}`)).toBe(`4755\n${sha256(TEXT)}  -\n`);
  expect(sha256(await sandbox.download())).toBe(sha256(TEXT));
  for (const bytes of Object.values(await sandbox.bytes())) expect(bytes).toBeLessThan(TEXT.length * 0.7);
});

test.concurrent.for([
  ["no gzip", MINIMAL, "true", TEXT],
  ["a gzip that fails halfway", DEBIAN, "printf '#!/bin/sh\\nhead -c 100; exit 1' >/usr/bin/gzip", TEXT],
  ["bytes that do not shrink", DEBIAN, "true", Buffer.concat([TEXT.subarray(0, 7 * MIB), randomBytes(3 * MIB + 1)])],
])("a file arrives whole with %s", async ([, image, damage, data], context) => {
  const sandbox = await onSlowLink(context, { image });
  await outputOf(sandbox, damage, { user: 0 });
  await sandbox.upload(data);
  expect(sha256(await sandbox.download())).toBe(sha256(data));
});

test.concurrent("a file that takes the path during a download is no part of it", async (context) => {
  const sandbox = await onSlowLink(context, { image: DEBIAN });
  await sandbox.upload(TEXT);
  // It swaps the file once, from under the first chunk that it compresses.
  const swap = `[ ! -e ${PATH}.new ] || mv ${PATH}.new ${PATH}; exec /usr/bin/real-gzip "$@"`;
  await outputOf(sandbox, `tr a-z A-Z <${PATH} >${PATH}.new; mv /usr/bin/gzip /usr/bin/real-gzip; printf '#!/bin/sh\\n%s' '${swap}' >/usr/bin/gzip; chmod +x /usr/bin/gzip`, { user: 0 });
  expect(sha256(await sandbox.download())).toBe(sha256(TEXT));
  await eventually(() => outputOf(sandbox, `head -c 6 ${PATH}`)).toBe("EXPORT");
});
