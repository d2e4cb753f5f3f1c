import { readdirSync, readFileSync } from "node:fs";
import * as exported from "@agent-relay/microsandbox";
import * as internal from "@agent-relay/microsandbox/internal";
import { describe, expect, test } from "vitest";
import { expectError } from "./support";

const classOf = (short: string) => (exported as any)[`Microsandbox${short}Error`];
const RUN = { sessionId: "job-7", commandId: "42" };
const cause = new Error("underneath");

describe.each([
  ["NameTooLong", ["the-name", 130], { sandboxName: "the-name", byteLength: 130, maxByteLength: 128 }, ["130", "128"]],
  ["CreateTimeout", ["box-1", 1500], { sandboxName: "box-1", timeoutMs: 1500 }, ["box-1", "1500", /reclaim/i]],
  ["LookupTimeout", [250, "doing things"], { timeoutMs: 250 }, ["250", /doing things$/]],
  ["Pagination", [37, "the detail"], { pages: 37 }, ["37", "the detail"]],
  ["BackendBusy", [750], { waitedMs: 750 }, [/gate|held/i, "750", /not sent|never sent/i]],
  ["BackendPoisoned", [cause], {}, [/restor/i, /restart/i, "underneath"]],
  ["SessionConflict", ["job-7"], { sessionId: "job-7" }, ["job-7", "different command", /nothing was submitted|not submitted/i]],
  ["RunLost", ["job-7", "42", "the reason"], { ...RUN, reason: "the reason" }, ["job-7", "the reason"]],
  ["RunNotFinished", ["job-7", "42"], RUN, ["job-7", "not finished"]],
  ["UnknownOutcome", ["box-1"], { sandboxName: "box-1" }, ["box-1", "exit code", "rather than defaulted to success"]],
  ["StatusProbe", ["job-7", "42", "transport", "the detail"], { ...RUN, reason: "transport", retryable: true }, ["job-7", "transport", "the detail"]],
  ["LogRead", ["job-7", "/p/out", "the detail"], { sessionId: "job-7", path: "/p/out" }, ["job-7", "/p/out", "the detail"]],
  ["RunTimeoutUnsupported", ["job-7", 900], { sessionId: "job-7", timeoutMs: 900 }, ["job-7", "900", /nothing was submitted|not submitted/i, "maxDurationSeconds", "killAfterMs"]],
])("Microsandbox%sError", (short, args, fields, words) => {
  const type = classOf(short);

  test("extends Error directly, with its own name, fields and code", () => {
    const error = new type(...args);
    expect(Object.getPrototypeOf(type.prototype)).toBe(Error.prototype);
    expect(type.name).toBe(`Microsandbox${short}Error`);
    expectError(error, type, fields, ...words);
    expect(error.code).toBe(short[0].toLowerCase() + short.slice(1));
    expect("cause" in error).toBe(short === "BackendPoisoned");
  });

  test("is an instance of no other class, and nothing else is an instance of it", () => {
    const error = new type(...args);
    expect(Object.values(exported).filter((other) => typeof other === "function" && error instanceof other)).toStrictEqual([type]);
    expect([new Error("x"), null, "text"].filter((value) => value instanceof type)).toStrictEqual([]);
  });
});

test("a name that is too long is left out of the message", () => {
  expect(new exported.MicrosandboxNameTooLongError("the-name", 130).message).not.toContain("the-name");
});

describe.each([
  ["BackendPoisoned", [], true],
  ["StatusProbe", ["s", "1", "transport", "d"], false],
  ["LogRead", ["s", "/p", "d"], false],
])("the cause of Microsandbox%sError", (short, args, always) => {
  test.each([[cause], ["text"], [null], [undefined]])("given as %s", (value) => {
    const descriptor = Object.getOwnPropertyDescriptor(new (classOf(short))(...args, value), "cause");
    const standard = Object.getOwnPropertyDescriptor(new Error("", { cause: value }), "cause");
    expect(descriptor).toStrictEqual(always || value !== undefined ? standard : undefined);
  });
});

test("the scripts and the gate hooks are exported from the internal subpath only", () => {
  const scripts = ["ADMIT", "STATUS", "LOG"].map((name) => `MICROSANDBOX_RUN_${name}_SCRIPT`);
  const names = [...scripts, "__resetBackendGateForTests", "__backendGateWaiterCountForTests"];
  expect(names.map((name) => typeof (internal as any)[name])).toStrictEqual(["string", "string", "string", "function", "function"]);
  expect(names.filter((name) => name in exported)).toStrictEqual([]);
});

test("the reference lists every code that the source can give", () => {
  const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
  const sources = ["src/error.rs", "src/provider/native/errors.rs", ...readdirSync("ts", { recursive: true }).filter((name) => name.endsWith(".ts") && !name.startsWith("cli")).map((name) => `ts/${name}`)];
  const codes = sources.flatMap((path) => [...read(path).matchAll(/(?:(?:new|class)\("\w+", |\bcode"?(?::| =) )"(\w+)"/g)].map(([, code]) => code));
  codes.push(...Object.entries(exported).filter(([name]) => name.endsWith("Error")).map(([, type]) => type.prototype.code));
  expect(codes).toEqual(expect.arrayContaining(["diskFull", "cloudHttp", "runLost", "leaseLost", "addonUnavailable"]));
  const pageOf = (code) => (code.startsWith("MICROSANDBOX_") ? "docs/observability.md" : "docs/reference.md");
  expect(codes.filter((code) => !read(pageOf(code)).includes(`\`${code}\``))).toEqual([]);
});
