// `runtime.fs` beside Node's own, and under a client that knows only Node's.

import { execFileSync } from "node:child_process";
import { chmodSync } from "node:fs";
import git from "isomorphic-git";
import { describe, expect, test } from "vitest";
import { fixture, play, sequence, WORK } from "../support/fs-calls.mjs";
import { outputOf } from "../support/observe";
import { DEBIAN, IMAGE, inAnotherProcess, isLocal, isNative, ON_MICROVM, sharedSandbox, tempFolder, unique } from "../support/sandboxes";

const SEEDS = Number(process.env.TESTBED_SEEDS ?? (isLocal ? 1 : 16));
const CALLS = isLocal ? 60 : 120;

function onHost(uid, sequences) {
  const tops = sequences.map(() => tempFolder());
  for (const top of tops) {
    chmodSync(top, 0o755);
    execFileSync("sh", ["-c", fixture(uid)], { cwd: top });
  }
  const body = `import fs from "node:fs/promises";
    import { play, sequence, WORK } from "./__test__/support/fs-calls.mjs";
    process.umask(0o022);
    process.setgroups([]);
    process.setgid(input.uid);
    process.setuid(input.uid);
    const outcomes = [];
    for (const [index, top] of input.tops.entries()) {
      process.chdir(top + "/" + WORK);
      outcomes.push(await play(fs, process.cwd(), sequence(...input.sequences[index])));
      // An "rm" that has failed goes on with its other entries.
      while (process.getActiveResourcesInfo().includes("FSReqCallback")) await new Promise(setImmediate);
    }
    console.log(JSON.stringify(outcomes));`;
  return inAnotherProcess(body, { uid, tops, sequences }).then(JSON.parse);
}

describe.skipIf(!isNative)("runtime.fs", () => {
  test.for([0, 1000])("random calls give what Node gives, as user %i", ON_MICROVM, async (uid) => {
    const sandbox = await sharedSandbox();
    const sequences = Array.from({ length: SEEDS }, (_, index) => [`${IMAGE} ${uid} ${index}`, CALLS]);
    const inGuest = async ([seed, count]) => {
      const top = `/var/tmp/${unique()}`;
      await outputOf(sandbox, `mkdir ${top}; cd ${top}; ${fixture(uid)}`, { user: "root" });
      const cwd = `${top}/${WORK}`;
      return play(sandbox.runtime.fs(sandbox.handle, { user: `${uid}:${uid}`, cwd }), cwd, sequence(seed, count));
    };
    const [expected, actual] = await Promise.all([onHost(uid, sequences), Promise.all(sequences.map(inGuest))]);
    const firstDifferences = expected.flatMap((outcomes, index) => {
      const at = outcomes.findIndex((outcome, step) => outcome !== actual[index][step]);
      return at < 0 ? [] : [{ seed: sequences[index][0], node: outcomes[at], ours: actual[index][at] }];
    });
    expect(firstDifferences).toEqual([]);
    expect(expected.flat().length).toBeGreaterThan((SEEDS * CALLS) / 3);
  });
});

test.runIf(IMAGE === DEBIAN)("isomorphic-git keeps a repository that the guest's git agrees with", async () => {
  const sandbox = await sharedSandbox();
  const [fs, dir] = [sandbox.runtime.fs(sandbox.handle), `/home/agent/${unique()}`];
  const repository = { fs, dir };
  const commit = (message) => git.commit({ ...repository, message, author: { name: "Test", email: "test@example.test" } });
  await git.init({ ...repository, defaultBranch: "main" });
  await fs.mkdir(`${dir}/src`);
  await fs.writeFile(`${dir}/src/é.txt`, "first\n");
  await fs.writeFile(`${dir}/run.sh`, "echo hi\n", { mode: 0o755 });
  await fs.symlink("run.sh", `${dir}/link`);
  await git.add({ ...repository, filepath: "." });
  const first = await commit("one");

  await git.branch({ ...repository, ref: "topic", checkout: true });
  await fs.appendFile(`${dir}/src/é.txt`, "second\n");
  await fs.writeFile(`${dir}/new.bin`, Buffer.from([0, 255]));
  expect(await git.statusMatrix(repository)).toEqual([["link", 1, 1, 1], ["new.bin", 0, 2, 0], ["run.sh", 1, 1, 1], ["src/é.txt", 1, 2, 1]]);
  await git.add({ ...repository, filepath: "." });
  const second = await commit("two");
  await git.checkout({ ...repository, ref: "main" });

  const said = await outputOf(sandbox, "git fsck --strict 2>&1; git status --porcelain; git log --format=%H topic; ls; cat src/*; git ls-files -s | cut -c1-6", { cwd: dir });
  expect(said.trim().split("\n")).toEqual([second, first, "link", "run.sh", "src", "first", "120000", "100755", "100644"]);
});
