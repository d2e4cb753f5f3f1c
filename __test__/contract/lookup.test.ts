import { describe, expect, test } from "vitest";
import { failWith } from "./double";
import { expectExactly, notFound, owns, quiesce, rejection, setup, track } from "./support";

const LOOKUPS = ["findByLabels", "findAllByLabels", "countByLabels"];
const ids = (handles: { id: string }[]) => handles.map(({ id }) => id);
const stopped = (name: string) => ({ name, status: "stopped" });

function listing(pages: unknown[][], options: object = {}) {
  const context = setup(options);
  context.double.servePages(...pages);
  return context;
}

describe("handles", () => {
  const [created, updated] = ["2024-01-02T03:04:05.006Z", "2024-02-03T04:05:06.007Z"];

  test.each([
    [{}, {}],
    [{ createdAt: null, updatedAt: undefined }, {}],
    [{ createdAt: new Date(0) }, { createdAt: "1970-01-01T00:00:00.000Z" }],
    [{ updatedAt: new Date(updated) }, { updatedAt: updated }],
    [{ updatedAt: new Date(updated), createdAt: new Date(created), lastActivityAt: new Date() }, { createdAt: created, updatedAt: updated }],
  ])("carry the dates of entry %#, and no folders", async (dates, fields) => {
    const entry = { name: "a", status: "running", ...dates };
    const { runtime, double } = listing([[entry]], { workdir: "/w" });
    double.on.get = () => entry;
    const expected = { id: "a", state: "STARTED", ...fields };
    expectExactly(await runtime.findByLabels({}), expected);
    expectExactly((await runtime.findAllByLabels({}))[0], expected);
    expectExactly(await runtime.getById("a"), expected);
  });

  test.each(["stopped", "crashed", "draining", "created", "starting", "paused", "Running", " running", "STARTED"])(
    "the status %j is STOPPED",
    async (status) => {
      const { runtime } = listing([[{ name: "a", status }]]);
      expect(await runtime.findAllByLabels({}, { states: null })).toStrictEqual([{ id: "a", state: "STOPPED" }]);
    },
  );
});

test.each([
  [undefined, ["up"]],
  [null, ["down", "up"]],
  [["STARTED"], ["up"]],
  [["STOPPED"], ["down"]],
  [["STARTED", "STOPPED"], ["down", "up"]],
  [["running"], ["up"]],
  [["started", "stopped"], ["down", "up"]],
  [[], []],
])("states %j match %j", async (states, expected) => {
  const { runtime, double } = listing([[stopped("down")], ["up"]]);
  expect(ids(await runtime.findAllByLabels({}, { states }))).toStrictEqual(expected);
  expect(double.lists).toHaveLength(2);
  expect(await runtime.countByLabels({}, { states })).toBe(expected.length);
  const first = await runtime.findByLabels({}, { states });
  expect(first && first.id).toBe(expected[0] ?? null);
});

describe("caps", () => {
  const ALL = ["a", "b", "c", "d"];

  test.each([
    [undefined, 4, 2],
    [Infinity, 4, 2],
    [2 ** 32 + 1, 4, 2],
    [1e300, 4, 2],
    [3, 3, 2],
    [2.9, 2, 1],
    [1, 1, 1],
  ])("a cap of %s gives %i results from %i pages", async (cap, count, pages) => {
    const { runtime, double } = listing([ALL.slice(0, 2), ALL.slice(2)]);
    expect(ids(await runtime.findAllByLabels({}, { limit: cap }))).toStrictEqual(ALL.slice(0, count));
    expect(await runtime.countByLabels({}, { maxCount: cap })).toBe(count);
    expect(double.lists).toHaveLength(2 * pages);
  });

  test.each([[null], [NaN], [0], [-1], [-Infinity], [0.5]])("a cap of %s answers with no SDK call", async (cap) => {
    const { runtime, double } = listing([ALL]);
    expect(await runtime.findAllByLabels({}, { limit: cap })).toStrictEqual([]);
    expect(await runtime.countByLabels({}, { maxCount: cap })).toBe(0);
    expect(double.timeline).toStrictEqual([]);
  });

  test("each method takes its cap from its own option", async () => {
    const { runtime } = listing([ALL]);
    expect(await runtime.findByLabels({}, { limit: 0 })).toStrictEqual({ id: "a", state: "STARTED" });
    expect(await runtime.countByLabels({}, { limit: 1 })).toBe(4);
    expect(await runtime.findAllByLabels({}, { maxCount: 1, pageSize: 1 })).toHaveLength(4);
  });

  test("entries that are skipped do not count", async () => {
    const { runtime } = listing([[stopped("z"), "a", "b", "c"]]);
    expect(ids(await runtime.findAllByLabels({}, { limit: 2, excludeIds: ["a"] }))).toStrictEqual(["b", "c"]);
  });
});

describe("page sizes", () => {
  const sizeFor = async (method: string, options: object, listPageSize = 25) => {
    const { runtime, double } = setup({ listPageSize });
    await runtime[method]({}, options);
    return double.lists.map(({ limit }) => limit);
  };

  test.each([
    [undefined, 7, 25],
    [null, 7, 25],
    ...[Infinity, NaN, 0, -3, -Infinity, 0.5].map((value) => [value, 25, 25]),
    [1, 1, 1],
    [9.9, 9, 9],
    [100, 100, 100],
    [101, 100, 100],
    [2 ** 32 + 1, 100, 100],
  ])("%s is %i as limit and %i as pageSize", async (value, asLimit, asPageSize) => {
    for (const method of ["findByLabels", "countByLabels"]) {
      expect(await sizeFor(method, { limit: value, pageSize: 7 })).toStrictEqual([asLimit]);
    }
    for (const method of LOOKUPS) expect(await sizeFor(method, { pageSize: value })).toStrictEqual([asPageSize]);
  });

  test("a limit of 500 is met with pages of 100", async () => {
    const pages = Array.from({ length: 6 }, (_, page) => Array.from({ length: 100 }, (_entry, index) => `s${page}-${index}`));
    const { runtime, double } = listing(pages);
    expect(ids(await runtime.findAllByLabels({}, { limit: 500 }))).toStrictEqual(pages.slice(0, 5).flat());
    expect(double.lists.map(({ limit }) => limit)).toStrictEqual([100, 100, 100, 100, 100]);
  });

  test("listPageSize is at most 100 too", async () => {
    expect(await sizeFor("findAllByLabels", {}, 500)).toStrictEqual([100]);
  });
});

describe("the drain", () => {
  test.each(LOOKUPS)("%s asks for each page in a scope of its own", async (method) => {
    const { runtime, double } = listing([[], ["a"]]);
    await runtime[method]({ team: "x" });
    const request = [["listWith"], ["limit", 100], ["labels", { team: "x" }]];
    expect(double.calls).toStrictEqual([...request, ...request, ["cursor", "c1"]]);
    expect(double.timeline.join(" ")).toBe("open listWith limit labels close open listWith limit labels cursor close");
  });

  test("sends no labels when there are none", async () => {
    const { runtime, double } = setup();
    expect(await runtime.findByLabels({})).toBeNull();
    expect(double.names).toStrictEqual(["listWith", "limit"]);
  });

  test("keeps the provider's order, and does not check labels again", async () => {
    const { runtime } = listing([["z", { name: "m", status: "running", labels: { team: "y" } }], ["a"]]);
    expect(ids(await runtime.findAllByLabels({ team: "x" }))).toStrictEqual(["z", "m", "a"]);
  });

  test("counts a sandbox that is on two pages once", async () => {
    const { runtime } = listing([["a", "b"], ["b", "c"], ["a", "d"]]);
    expect(ids(await runtime.findAllByLabels({}))).toStrictEqual(["a", "b", "c", "d"]);
    expect(ids(await runtime.findAllByLabels({}, { limit: 3 }))).toStrictEqual(["a", "b", "c"]);
    expect(await runtime.countByLabels({})).toBe(4);
  });

  test("excludeIds binds the finds and not the count", async () => {
    const { runtime } = listing([["a"], ["b", "ab"]]);
    const options = { excludeIds: ["a"] };
    expect((await runtime.findByLabels({}, options)).id).toBe("b");
    expect(ids(await runtime.findAllByLabels({}, options))).toStrictEqual(["b", "ab"]);
    expect(await runtime.countByLabels({}, options)).toBe(3);
  });

  test.each([[undefined], [null], [""]])("the next cursor %j ends the listing", async (nextCursor) => {
    const { runtime, double } = setup();
    double.on.list = () => ({ sandboxes: [double.handle("a")], nextCursor });
    expect(await runtime.countByLabels({})).toBe(1);
    expect(double.lists).toHaveLength(1);
  });

  test.each(LOOKUPS)("%s passes through a failure of a later page, even not-found", async (method) => {
    const { runtime, double } = setup();
    const failure = notFound();
    double.on.list = ({ cursor }) => (cursor ? Promise.reject(failure) : { sandboxes: [stopped("a")], nextCursor: "n" });
    expect(await rejection(runtime[method]({}))).toBe(failure);
    expect(double.lists).toHaveLength(2);
  });

  test.each([
    ["findByLabels", { owned: true, excludeIds: ["a"] }, ["b"]],
    ["findAllByLabels", { owned: true, excludeIds: ["a"] }, ["b", "c"]],
    ["findAllByLabels", { owned: true, limit: 2 }, ["a", "b"]],
    ["findByLabels", {}, []],
    ["findAllByLabels", { owned: false }, []],
    ["countByLabels", { owned: true }, []],
  ])("%s with %j claims %j", async (method, options, expected) => {
    const context = listing([[stopped("z"), "a", "b", "c"]]);
    await context.runtime[method]({}, options);
    const owned = [];
    for (const id of ["z", "a", "b", "c"]) if (await owns(context, id)) owned.push(id);
    expect(owned).toStrictEqual(expected);
  });
});

describe("getById", () => {
  test("is one gated get that does not connect", async () => {
    const { runtime, double } = setup();
    await runtime.getById("box");
    expect(double.timeline).toStrictEqual(["open", "get", "close"]);
    expect(double.calls).toStrictEqual([["get", "box"]]);
  });

  test("has no deadline", async () => {
    const { runtime, double } = setup({ lookupTimeoutMs: 1, connectTimeoutMs: 1, backendQueueTimeoutMs: 1 });
    const get = double.hold("get");
    const lookup = track(runtime.getById("box"));
    await get.reached;
    await quiesce();
    get.release();
    expect(await lookup.done).toStrictEqual({ id: "box", state: "STARTED" });
  });

  test.each([
    [{ workdir: "/w", homeDir: "/h" }, { homeDir: "/h", workdir: "/w" }],
    [{ workdir: "", homeDir: undefined }, { workdir: "" }],
    [{ homeDir: "" }, { homeDir: "" }],
  ])("adds the folders of %j", async (options, fields) => {
    expectExactly(await setup({ workdir: "/r" }).runtime.getById("box", options), { id: "box", state: "STARTED", ...fields });
  });

  test.each([
    ["null", () => null],
    ["undefined", () => undefined],
    ["a not-found error", failWith(notFound())],
  ])("gives null for %s, and claims nothing", async (_title, get) => {
    const context = setup();
    context.double.on.get = get;
    expect(await context.runtime.getById("box", { owned: true })).toBeNull();
    expect(await owns(context, "box")).toBe(false);
  });

  test.each([
    [undefined, true],
    [null, true],
    [["STOPPED"], true],
    [["STARTED"], false],
    [["stopped"], true],
    [[], false],
  ])("states %j find and claim a stopped sandbox: %s", async (states, found) => {
    const context = setup();
    context.double.on.get = (name) => context.double.handle(name, { status: "stopped" });
    expect(await context.runtime.getById("box", { states, owned: true })).toStrictEqual(found ? { id: "box", state: "STOPPED" } : null);
    expect(await owns(context, "box")).toBe(found);
  });

  test("names the handle after the entry, and registers the argument", async () => {
    const context = setup();
    context.double.on.get = () => context.double.handle("canonical");
    expect((await context.runtime.getById("alias", { owned: true })).id).toBe("canonical");
    expect([await owns(context, "alias"), await owns(context, "canonical")]).toStrictEqual([true, false]);
  });
});
