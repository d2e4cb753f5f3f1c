// Runs the code in the docs as it stands there.

import { expect, test } from "vitest";
import { blocksOf, runCode } from "../support/docs";
import { privateSandbox } from "../support/private-cloud";
import { repositoryWith } from "../support/repositories";
import { DEBIAN } from "../support/sandboxes";

const EXITED = { exitCode: 0, reason: "exited" };

test("each recipe prints what its page says", async (context) => {
  const { another, handle, cloud } = await privateSandbox(context, { image: DEBIAN });
  const printed = [];
  for (const code of blocksOf("docs/recipes.md")) printed.push(await runCode(code, { runtime: another(), handle }));
  expect(printed).toMatchObject([
    [[{ sessionId: "server", state: "running" }]],
    [expect.stringMatching(/^started/)],
    [2],
    [],
    [expect.stringMatching(/^git version/), EXITED],
  ]);
  expect(await cloud.sandboxes()).toHaveLength(1);
});

test("the first example of the files page brings a commit home, and leaves an ignored file there", async (context) => {
  const { runtime, handle } = await privateSandbox(context, { image: DEBIAN });
  const { folder, host } = repositoryWith({ ".gitignore": ".env" });
  host("git config user.name test; git config user.email test@example.test; echo secret >.env");
  const code = blocksOf("docs/files.md")[0].replaceAll('"./project"', JSON.stringify(folder));
  expect(await runCode(code, { runtime, handle })).toEqual([[]]);
  expect(host("git log --format=%s; git status --short; cat NOTES.md .env")).toBe("Add notes\nfirst\ndone\nsecret\n");
});

test("the README's example works for a user who is not root", async (context) => {
  const { another, cloud } = await privateSandbox(context, { image: DEBIAN });
  function MicrosandboxRuntime(options) {
    return another({ ...options, backend: cloud.backend, image: DEBIAN });
  }
  expect(await runCode(blocksOf("README.md")[0], { MicrosandboxRuntime })).toEqual(["Linux\n", EXITED]);
});
