// Runs the code in the docs as it stands there.

import { expect, test } from "vitest";
import { blocksOf, runCode } from "../support/docs";
import { privateSandbox } from "../support/private-cloud";
import { repositoryWith } from "../support/repositories";
import { DEBIAN } from "../support/sandboxes";

const EXITED = { exitCode: 0, reason: "exited" };

test("the examples of commands and durable runs print what their pages say", async (context) => {
  const { another, handle, cloud } = await privateSandbox(context, { image: DEBIAN });
  const printed = [];
  for (const code of ["commands", "durable-runs"].flatMap((page) => blocksOf(`docs/${page}.md`))) printed.push(await runCode(code, { runtime: another(), handle }));
  expect(printed).toMatchObject([
    [0],
    [2],
    [],
    [expect.stringMatching(/^git version/), EXITED],
    [expect.stringMatching(/^started/)],
    ["running"],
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
  const check = "import unittest, calc\nclass T(unittest.TestCase):\n  def test(self): self.assertEqual(calc.add(1, 2), 3)";
  const { folder, host } = repositoryWith({ "calc.py": "def add(a, b): return a - b", "test_calc.py": check, ".gitignore": "__pycache__" });
  await runCode(blocksOf("README.md")[0].replaceAll('"./project"', JSON.stringify(folder)), { MicrosandboxRuntime });
  expect(host("git status --short; cat calc.py")).toMatch(/^ M calc.py\n.*a \+ b/);
});
