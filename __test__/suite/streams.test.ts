import { randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { eventually, hangNoting, MIB, outputOf, processesNotedIn, sha256, stagedFolders, untilExists } from "../support/observe";
import { isLocal, isNative, newRuntime, NONROOT, rejectionOf, sharedSandbox, unique } from "../support/sandboxes";

describe("maxOutputBytes", () => {
  test("keeps the end of each stream, from a whole character on", async () => {
    const { runtime, handle } = await sharedSandbox();
    const result = await runtime.runScript(handle, { command: "printf 0123456789; printf €€€ >&2", maxOutputBytes: 4 });
    expect(result).toStrictEqual({ output: "6789\n€", stdout: "6789", stderr: "€", exitCode: 0, truncated: true });
  });

  test("is the runtime's unless the call gives one, and output that just fits is whole", async () => {
    const { handle } = await sharedSandbox();
    const runtime = newRuntime({ maxOutputBytes: 3 });
    expect(await runtime.exec(handle, "printf abcd")).toStrictEqual({ output: "bcd", exitCode: 0, truncated: true });
    expect(await runtime.exec(handle, "printf abcd", { maxOutputBytes: 4 })).toStrictEqual({ output: "abcd", exitCode: 0 });
  });

  test.skipIf(!isNative)("bounds a command that never stops printing, and the sandbox serves on", async () => {
    const sandbox = await sharedSandbox();
    // The pauses keep a slow guest's agent from queueing more than it can send during this test.
    const command = isLocal ? "while :; do yes | head -c 20000; sleep 0.1; done" : "yes";
    const error = await rejectionOf(sandbox.runtime.exec(sandbox.handle, command, { maxOutputBytes: 1000, timeoutMs: isLocal ? 10_000 : 3000 }));
    expect(error.code).toBe("execTimeout");
    expect(error.stdout).toMatch(/^[y\n]{1000}$/);
    expect(await outputOf(sandbox, "echo next")).toBe("next\n");
  });

  test.skipIf(!isNative || isLocal)("is 64 MiB by default", async () => {
    const { runtime, handle } = await sharedSandbox();
    const { output, truncated } = await runtime.exec(handle, `yes | head -c ${64 * MIB}; printf last`);
    expect([output.length, output.slice(-6), truncated]).toEqual([64 * MIB, "y\nlast", true]);
  });
});

describe.skipIf(!isNative)("stdin", () => {
  test("is at end of file unless given", async () => {
    expect(await outputOf(await sharedSandbox(), "cat; echo done")).toBe("done\n");
  });

  test("takes a string", async () => {
    expect(await outputOf(await sharedSandbox(), "cat", { stdin: "é\0€\n" })).toBe("é\0€\n");
  });

  test.each([0, 1, MIB + 1])("takes %i bytes, as they were at the call", async (size) => {
    const sandbox = await sharedSandbox();
    const stdin = randomBytes(size);
    const digest = sha256(stdin);
    const output = outputOf(sandbox, "sha256sum", { stdin });
    stdin.fill(0);
    expect(await output).toBe(`${digest}  -\n`);
  });

  test("that is never read stalls no other call", async () => {
    const sandbox = await sharedSandbox();
    const [begun, go] = [`/tmp/${unique()}`, `/tmp/${unique()}`];
    const deaf = outputOf(sandbox, `touch ${begun}; ${untilExists(go)}; echo done`, { stdin: Buffer.alloc(MIB) });
    await outputOf(sandbox, `${untilExists(begun)}; touch ${go}`);
    expect(await deaf).toBe("done\n");
  });

  test("that is large is private to the image's user and leaves nothing, with a large command too", async () => {
    const sandbox = await sharedSandbox(NONROOT);
    for (const padding of [0, 131_000, 300_000]) {
      const command = `stat -Lc '%a %u' /proc/$$/fd/0; wc -c #${"x".repeat(padding)}`;
      expect(await outputOf(sandbox, command, { stdin: Buffer.alloc(100_000) })).toBe("600 1000\n100000\n");
    }
    expect(await stagedFolders(sandbox)).toEqual([]);
  });

  test("past 256 MiB is refused with the limit", async () => {
    const error = await rejectionOf(newRuntime().exec({ id: "absent" }, "cat", { stdin: Buffer.alloc(256 * MIB + 1) }));
    expect(error).toBeInstanceOf(RangeError);
    expect(error.message).toMatch(/stdin.*256 MiB/);
  });

  // An emulated microVM would take minutes.
  test.skipIf(isLocal)("of 256 MiB arrives whole, while other calls proceed", async () => {
    const sandbox = await sharedSandbox();
    const stdin = Buffer.alloc(256 * MIB, randomBytes(65_537));
    const [begun, go] = [`/tmp/${unique()}`, `/tmp/${unique()}`];
    const output = outputOf(sandbox, `{ dd bs=1M count=100 iflag=fullblock 2>/dev/null; touch ${begun}; ${untilExists(go)}; cat; } | sha256sum`, { stdin });
    await outputOf(sandbox, `${untilExists(begun)}; touch ${go}`);
    expect(await output).toBe(`${sha256(stdin)}  -\n`);
  });
});

describe.skipIf(!isNative)("onStdout and onStderr", () => {
  test("get output while the command runs, and never half a character", async () => {
    const sandbox = await sharedSandbox();
    const go = `/tmp/${unique()}`;
    const seen = { stdout: [], stderr: [] };
    const result = sandbox.runtime.runScript(sandbox.handle, {
      command: String.raw`printf 'a\342\202'; printf b >&2; ${untilExists(go)}; printf '\254'`,
      onStdout: (text) => seen.stdout.push(text),
      onStderr: (text) => seen.stderr.push(text),
    });
    await eventually(() => seen).toEqual({ stdout: ["a"], stderr: ["b"] });
    await outputOf(sandbox, `touch ${go}`);
    expect(await result).toMatchObject({ stdout: "a€", stderr: "b" });
    expect(seen).toEqual({ stdout: ["a", "€"], stderr: ["b"] });
  });

  test("get all of the output in order before the call ends, whatever maxOutputBytes is", async () => {
    const { runtime, handle } = await sharedSandbox();
    let seen = "";
    const result = await runtime.exec(handle, "seq 20000", { maxOutputBytes: 6, onStdout: (text) => (seen += text) });
    expect(seen).toBe(Array.from({ length: 20_000 }, (_, index) => `${index + 1}\n`).join(""));
    expect(result).toEqual({ output: "20000\n", exitCode: 0, truncated: true });
  });

  const failure = new Error("the callback failed");
  const thrower = () => {
    throw failure;
  };
  test.each([
    ["throws", { onStdout: thrower }],
    ["rejects", { onStderr: () => Promise.reject(failure) }],
  ])("a callback that %s ends the command and rejects the call", async (_, callbacks) => {
    const sandbox = await sharedSandbox();
    const path = `/tmp/${unique()}`;
    const call = sandbox.runtime.exec(sandbox.handle, `(${untilExists(path)}; echo out; echo err >&2) & ${hangNoting(path)}`, callbacks);
    expect(await rejectionOf(call)).toBe(failure);
    await eventually(await processesNotedIn(sandbox, path)).toBe(0);
  });
});

test.skipIf(isNative).each([{ stdin: "" }, { onStdout() {} }, { onStderr() {} }])("an injected SDK refuses %o, and runs nothing", async (options) => {
  const sandbox = await sharedSandbox();
  const path = `/tmp/${unique()}`;
  const error = await rejectionOf(sandbox.runtime.exec(sandbox.handle, `touch ${path}`, options));
  expect(error).toMatchObject({ name: "MicrosandboxUnsupportedError", code: "unsupported", feature: Object.keys(options)[0] });
  expect((await sandbox.runtime.exec(sandbox.handle, `test -e ${path}`)).exitCode).toBe(1);
});
