import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";

vi.setConfig({ testTimeout: 600_000 });

function run(script: string, ...options: string[]) {
  const out = mkdtempSync(join(tmpdir(), "testbed out,"));
  onTestFinished(() => rmSync(out, { recursive: true }));
  const args = [join(__dirname, "../../testbed/microvm.mjs"), "--out", out, ...options, "sh", "-c", script];
  const env = { ...process.env, TESTBED_WORD: "it's $here", MSB_API_KEY: "the user's own" };
  return { out, ...spawnSync(process.execPath, args, { env, encoding: "utf8", timeout: 590_000 }) };
}

test("a command gets chosen variables and images, and gives back its output, files and status", () => {
  const script = `echo "$TESTBED_WORD/$MSB_API_KEY"; "$TESTBED_MSB" image list --quiet
    echo trouble >&2; echo result >"$TESTBED_OUT/file"; exit 7`;
  const { out, ...result } = run(script, "--images", "local/minimal:1");
  expect(result).toMatchObject({ status: 7, stdout: "it's $here/\nlocal/minimal:1\n", stderr: expect.stringContaining("trouble\n") });
  expect(readFileSync(join(out, "file"), "utf8")).toBe("result\n");
});

test("a microVM boots, and leaving it behind fails the run", () => {
  const result = run('"$TESTBED_MSB" create --quiet --no-net --name forgotten local/busybox:1 && echo booted');
  expect(result).toMatchObject({ status: 1, stdout: "booted\n" });
  expect(result.stderr).toMatch(/left behind: msb process \d+, sandbox forgotten/);
});
