import { MicrosandboxPaginationError } from "@agent-relay/microsandbox";
import { describe, expect, test } from "vitest";
import { expectError, owns, rejection, setup } from "./support";

const GOOD = { name: "good", status: "running" };
const after = (entry: unknown, nextCursor?: unknown) => ({ sandboxes: [GOOD, entry], nextCursor });
const NO_NAME = ["no usable sandbox name"];
const NO_STATUS = ["without a usable status"];
const CYCLE = ["cursor", /already served|cycling/];

describe.each([
  ["a null page", null, ["page", "not an object"]],
  ["no page", undefined, ["page", "not an object"]],
  ["a page that is a string", "page", ["page", "not an object"]],
  ["no list", { nextCursor: 1 }, ["list", "unreadable"]],
  ["a list that only looks like an array", { sandboxes: { 0: GOOD, length: 1 } }, ["list", "unreadable"]],
  ["a null entry", after(null), ["1", "not a sandbox object"]],
  ["an entry that is a string", after("box"), ["1", "not a sandbox object"]],
  ["an empty entry", after({}), NO_NAME],
  ["a numeric name", after({ name: 7, status: "running" }), NO_NAME],
  ["a blank name", after({ name: " \t\n\uFEFF", status: "running" }), NO_NAME],
  ["no status", after({ name: "b" }), NO_STATUS],
  ["a numeric status", after({ name: "b", status: 1 }), NO_STATUS],
  ["a blank status, ahead of a bad cursor", after({ name: "b", status: "  " }, 7), NO_STATUS],
  ...[7, 0, false, {}].map((cursor) => [`the cursor ${JSON.stringify(cursor)}`, after(GOOD, cursor), ["cursor", "not a string"]]),
] as [string, unknown, string[]][])("%s", (_title, page, words) => {
  test.each(["findByLabels", "findAllByLabels", "countByLabels"])("fails %s before any entry is used", async (method) => {
    const context = setup();
    context.double.on.list = () => page;
    const error = await rejection(context.runtime[method]({}, { owned: true, limit: 1, maxCount: 1 }));
    expectError(error, MicrosandboxPaginationError, { pages: 1 }, ...words);
    expect(context.double.lists).toHaveLength(1);
    expect(await owns(context, "good")).toBe(false);
  });

  test("is reported with its page number", async () => {
    const { runtime, double } = setup();
    double.on.list = ({ cursor }) => (cursor ? page : { sandboxes: [GOOD], nextCursor: "n" });
    expectError(await rejection(runtime.findAllByLabels({})), MicrosandboxPaginationError, { pages: 2 }, ...words);
  });
});

test("a name with spaces round it, an unknown status and a blank cursor are all usable", async () => {
  const { runtime, double } = setup();
  double.on.list = ({ cursor }) => (cursor ? { sandboxes: [{ name: " a ", status: "?" }] } : { sandboxes: [], nextCursor: " " });
  expect(await runtime.findAllByLabels({}, { states: null })).toStrictEqual([{ id: " a ", state: "STOPPED" }]);
  expect(double.argsOf("cursor")).toStrictEqual([[" "]]);
});

test.each([[["a", "a"]], [["a", "b", "a"]], [["a", "b", "c", "b"]]])("the cursors %j cycle, even when the last page meets the cap", async (cursors) => {
  const { runtime, double } = setup();
  double.on.list = () => ({
    sandboxes: double.lists.length === cursors.length ? [GOOD] : [],
    nextCursor: cursors[double.lists.length - 1],
  });
  expectError(await rejection(runtime.findByLabels({})), MicrosandboxPaginationError, { pages: cursors.length }, ...CYCLE);
  expect(double.argsOf("cursor").flat()).toStrictEqual(cursors.slice(0, -1));
});

describe("the bound on pages", { timeout: 60_000 }, () => {
  function countOver(pages: number) {
    const { runtime, double } = setup({ lookupTimeoutMs: 60_000 });
    double.servePages(...Array.from({ length: pages }, (_, index) => [`s${index}`]));
    return { double, count: runtime.countByLabels({}) };
  }

  test("lets 1000 through", async () => {
    expect(await countOver(1000).count).toBe(1000);
  });

  test("stops at page 1000 if it has a cursor", async () => {
    const { double, count } = countOver(1001);
    expectError(await rejection(count), MicrosandboxPaginationError, { pages: 1000 }, "safety bound", "no partial result");
    expect(double.lists).toHaveLength(1000);
  });
});
