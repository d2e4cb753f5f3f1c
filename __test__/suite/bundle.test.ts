import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { outputOf } from "../support/observe";
import { DEBIAN, IMAGE, isLocal, isNative, MINIMAL, naming, NONROOT, rejectionOf, sharedSandbox, tempFolder, unique } from "../support/sandboxes";
import { hostTree, smallFiles } from "../support/trees";

const WHAT_IS_THERE = `mkdir dir dir/deep shared closed; echo old >old; echo old >program; echo old >readonly; echo old >twin; : >empty
chmod 4751 program; chmod 400 readonly; chmod 2775 shared; chmod 500 closed; ln twin dir/twin
ln -s old to-file; ln -s dir to-dir; ln -s absent dangling; ln -s absent-dir/file far; ln -s loop loop; ln -s /dev/null to-null`;

const ODD_NAMES = ["-n", "--", "a b", "new\nline", "end\n", "$(echo x)", "`x`", "'\"", "*", "[a]", "\\n", "%s", "é😀", "\x01\x7f", "~", "n".repeat(255)];
const PLAIN_NAMES = ["a", "b", "c", "d"];
const EXISTING_FILES = ["old", "program", "readonly", "twin", "dir/twin", "empty", "to-file", "dangling", "to-null"];
const FOLDERS = ["", "", "dir/", "dir/deep/", "shared/", "shared/new/", "closed/", "to-dir/", "to-dir/new/", "x/y/z/", "dir//", "./", "dir/../", "up/../down/"];
const LIKELY_TO_FAIL = ["dir", "to-dir", "far", "loop", "old/file", "twin/x/file", "dangling/file", "slash/", "dot/./file", "p/q/..", "n".repeat(256), `long/${"n".repeat(256)}/file`, `${"d/".repeat(2100)}file`];
const TEXTS = ["", "\n\n", "-e", "%s %d %", "\\c\\0101\\\\", "$(exit) `exit` '\"", "é😀\x01\x7f\u0081", "-\0%\\1\x001"];

/** A bundle that its seed decides, as a function of the folder that it goes to. */
function randomBundle(seed, hostFolder) {
  let state = seed * 7919;
  const below = (limit) => Math.floor(((state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32) * limit);
  const pick = (choices) => choices[below(choices.length)];
  const bytes = (length) => Buffer.from(Array.from({ length }, () => below(256)));

  const content = () => {
    if (below(25) === 0) return pick([() => bytes(70_000), () => bytes(40_000), () => Buffer.alloc(120 * 1024 + below(2), "x")])();
    return below(2) ? Buffer.from(pick(TEXTS)) : bytes(below(3000));
  };
  const source = (index) => {
    if (index === 21 && seed % 16 > 13) return seed % 2 ? join(hostFolder, "missing") : hostFolder;
    if (below(4) > 0) return content();
    const path = join(hostFolder, `${seed}-${index}`);
    writeFileSync(path, content());
    return path;
  };
  // Consecutive seeds take each failure in turn, and then a few take none.
  const [failure, failsAt] = [LIKELY_TO_FAIL[seed % 16], 8 + below(12)];
  const path = (index) => {
    if (failure && index === failsAt) return failure;
    if (below(4) === 0) return pick(EXISTING_FILES);
    return pick(FOLDERS) + (below(8) === 0 ? `${pick(ODD_NAMES).slice(1)}+/` : "") + pick(below(2) ? PLAIN_NAMES : ODD_NAMES);
  };
  const files = Array.from({ length: 24 }, (_, index) => ({ source: source(index), root: pick(["/", "/", "", "./"]), path: path(index) }));
  return (top) => files.map((file) => ({ source: file.source, destination: `${file.root}${top.slice(1)}/${file.path}` }));
}

/** Runs an upload in a folder of its own, and gives its error and all that it left there. */
async function outcomeOf(sandbox, upload) {
  const top = `/var/tmp/${unique()}`;
  await outputOf(sandbox, `set -e; mkdir ${top}; cd ${top}; ${WHAT_IS_THERE}`);
  const error = await upload(top).catch(({ name, code, message }) => ({ name, code, message: message.replace(top.slice(1), "TOP") }));
  const listing = await outputOf(sandbox, `cd ${top} && ls -lnAR | sed 's/ [A-Z][a-z][a-z] [ 0-9][0-9] [0-9:]* / /'`);
  const copy = tempFolder();
  await sandbox.runtime.downloadDirectory(sandbox.handle, top, copy);
  return { error, listing: listing.split("\n").sort(), tree: hostTree(copy) };
}

test.skipIf(!isNative).each([IMAGE, NONROOT, MINIMAL].map((image, index) => [image, index * 8]))(
  "a bundle leaves what single uploads leave, on %s",
  async (image, firstSeed) => {
    const sandbox = await sharedSandbox(image);
    const { runtime, handle } = sandbox;
    const hostFolder = tempFolder();
    const seeds = Number(process.env.TESTBED_BUNDLE_SEEDS ?? (isLocal ? 2 : 8));
    for (let seed = firstSeed; seed < firstSeed + seeds; seed++) {
      const filesIn = randomBundle(seed, hostFolder);
      const oneByOne = await outcomeOf(sandbox, async (top) => {
        for (const { source, destination } of filesIn(top)) await runtime.uploadFile(handle, source, destination);
      });
      const batched = await outcomeOf(sandbox, (top) => runtime.uploadBundle(handle, { files: filesIn(top) }));
      expect(batched, `seed ${seed}`).toEqual(oneByOne);
    }
  },
);

test.skipIf(!isNative)("a FIFO fails a transfer at once, and the agent goes on answering", async () => {
  const sandbox = await sharedSandbox();
  const { runtime, handle } = sandbox;
  const top = `/var/tmp/${unique()}`;
  const files = smallFiles(top, 5);
  const fifo = files[2].destination;
  await outputOf(sandbox, `mkdir -p ${top}/0 && mkfifo ${fifo}`);
  expect((await rejectionOf(runtime.uploadBundle(handle, { files }))).message).toContain(fifo);
  expect((await rejectionOf(runtime.downloadFile(handle, fifo))).message).toContain("FIFO");
  expect(await outputOf(sandbox, `ls ${top}/0`)).toBe("0\n1\n2\n");
});

test.each([IMAGE, MINIMAL])("a bundle keeps every byte value, and stops at a failure, on %s", async (image) => {
  const sandbox = await sharedSandbox(image);
  const { runtime, handle } = sandbox;
  const top = `/var/tmp/${unique()}`;
  const everyByte = Buffer.from(Array.from({ length: 512 }, (_, index) => (index % 2 ? 0x37 : index / 2)));
  const files = ["first", "second", "third", "third/child", "later/file"].map((path) => ({ source: everyByte, destination: `${top}/${path}` }));

  const error = await rejectionOf(runtime.uploadBundle(handle, { files }));
  expect(error).toMatchObject({ code: "sandboxFsOps", message: expect.stringMatching(naming(`${top}/third/child`, "Not a directory")) });
  expect(await outputOf(sandbox, `ls ${top}`)).toBe("first\nsecond\nthird\n");
  expect(await runtime.downloadFile(handle, `${top}/third`)).toEqual(everyByte);
});

test.skipIf(!isNative).each([IMAGE, DEBIAN])("many new files leave what single uploads leave on %s, also around one that is not new or fails", async (image) => {
  const sandbox = await sharedSandbox(image);
  const { runtime, handle } = sandbox;
  const folders = ["", "dir/", "shared/", "dir/deep/", "to-dir/new/", "x/y/z/"];
  const names = ODD_NAMES.filter((name) => !name.includes("\n"));
  const odd = [[], ["shared/new/file"], ["old"], ["dangling"], ["dir"], ["old/file"], ["x"], ["x/y/z/again", "x/y/z/again"], ["dir/alias", "to-dir/alias"], ["closed/file"]];
  for (const [index, extra] of odd.entries()) {
    const paths = [...names, ...PLAIN_NAMES].map((name, at) => folders[at % folders.length] + name).toSpliced(8, 0, ...extra);
    const owner = index === odd.length - 1 ? "agent" : undefined;
    const filesIn = (top) => paths.map((path, at) => ({ source: Buffer.from(TEXTS[at % TEXTS.length]), destination: `${top}/${path}`, mode: [undefined, 0o600, 0o777][at % 3], owner }));
    const oneByOne = await outcomeOf(sandbox, async (top) => {
      for (const { source, destination, ...access } of filesIn(top)) await runtime.uploadFile(handle, source, destination, access);
    });
    expect(await outcomeOf(sandbox, (top) => runtime.uploadBundle(handle, { files: filesIn(top) })), `with ${extra}`).toEqual(oneByOne);
  }
});
