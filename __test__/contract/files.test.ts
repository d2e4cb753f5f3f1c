import { describe, expect, test } from "vitest";
import { failWith } from "./double";
import { BOX, launched, quiesce, rejection, setup } from "./support";

const failure = new Error("disk full");
const written = (double: any) => double.argsOf("write").map(([path, data]: any) => [path, Buffer.from(data).toString()]);

describe("uploadFile", () => {
  test.each([
    ["/a/b/f", ["/a/b"]],
    ["a/f", ["a"]],
    ["/a/b/", ["/a/b"]],
    ["//f", ["/"]],
    ["/f", []],
    ["f", []],
  ])("to %s makes the folders %j, and treats a string as a host path", async (destination, folders) => {
    const { runtime, double } = await launched({ workdir: "/w" });
    expect(await runtime.uploadFile({ id: "box", workdir: "/w" }, "host/file", destination)).toBeUndefined();
    expect(double.calls).toStrictEqual([["fs"], ...folders.map((folder) => ["mkdir", folder]), ["copyFromHost", "host/file", destination]]);
  });

  test.each([
    ["a Buffer", Buffer.from([0, 255, 10]), [0, 255, 10]],
    ["part of a Buffer", Buffer.from([1, 2, 3, 4]).subarray(1, 3), [2, 3]],
    ["part of a Uint8Array", new Uint8Array([1, 2, 3, 4]).subarray(2), [3, 4]],
    ["an empty Buffer", Buffer.alloc(0), []],
  ])("writes %s as a Uint8Array", async (_title, source, bytes) => {
    const { runtime, double } = await launched();
    await runtime.uploadFile(BOX, source, "/d/f");
    expect(double.calls).toStrictEqual([["fs"], ["mkdir", "/d"], ["write", "/d/f", new Uint8Array(bytes)]]);
  });

  test.each([[failure], [null]])("ignores a mkdir that fails with %s", async (value) => {
    const { runtime, double } = await launched();
    double.on.mkdir = failWith(value);
    await runtime.uploadFile(BOX, Buffer.from("x"), "/d/f");
    expect(written(double)).toStrictEqual([["/d/f", "x"]]);
  });

  test.each([["write", Buffer.from("x")], ["copyFromHost", "/host"]] as const)("passes a failed %s through", async (operation, source) => {
    const { runtime, double } = await launched();
    double.on[operation] = failWith(failure);
    expect(await rejection(runtime.uploadFile(BOX, source, "/f"))).toBe(failure);
  });

  test("sends a Buffer as it was at the call", async () => {
    const { runtime, double } = setup();
    const source = Buffer.from("before");
    const upload = runtime.uploadFile(BOX, source, "/f");
    source.fill("!");
    await upload;
    expect(written(double)).toStrictEqual([["/f", "before"]]);
  });
});

describe("uploadBundle", () => {
  const bundle = () => ({
    files: [
      { source: Buffer.from("1"), destination: "/d/one" },
      { source: "/host/two", destination: "/d/two" },
      { source: Buffer.from("3"), destination: "/three" },
    ],
  });

  test("sends one file at a time, in order, with a mkdir for each", async () => {
    const { runtime, double } = await launched();
    const first = double.hold("write");
    const upload = runtime.uploadBundle(BOX, bundle());
    await first.reached;
    await quiesce();
    expect(double.names).toStrictEqual(["fs", "mkdir", "write"]);
    first.release();
    expect(await upload).toBeUndefined();
    expect(double.calls.filter(([name]) => name !== "fs")).toStrictEqual([
      ["mkdir", "/d"],
      ["write", "/d/one", new Uint8Array([0x31])],
      ["mkdir", "/d"],
      ["copyFromHost", "/host/two", "/d/two"],
      ["write", "/three", new Uint8Array([0x33])],
    ]);
  });

  test("stops at the first failure, and undoes nothing", async () => {
    const { runtime, double } = await launched();
    double.on.copyFromHost = failWith(failure);
    expect(await rejection(runtime.uploadBundle(BOX, bundle()))).toBe(failure);
    expect(double.names.at(-1)).toBe("copyFromHost");
  });

  test("with no files does not even connect", async () => {
    const { runtime, double } = setup();
    expect(await runtime.uploadBundle(BOX, { files: [] })).toBeUndefined();
    expect(double.timeline).toStrictEqual([]);
  });

  test("sends every Buffer as it was at the call", async () => {
    const { runtime, double } = setup();
    const options = bundle();
    const upload = runtime.uploadBundle(BOX, options);
    for (const { source } of options.files) if (typeof source !== "string") source.fill("!");
    await upload;
    expect(written(double)).toStrictEqual([["/d/one", "1"], ["/three", "3"]]);
  });
});

describe("downloadFile", () => {
  test("to a destination copies, and resolves with nothing", async () => {
    const { runtime, double } = await launched();
    double.on.copyToHost = () => "ignored";
    expect(await runtime.downloadFile({ id: "box", workdir: "/w" }, "guest/f", "host/f")).toBeUndefined();
    expect(double.calls).toStrictEqual([["fs"], ["copyToHost", "guest/f", "host/f"]]);
  });

  test.each([[undefined], [null], [""]])("to %j gives a copy in a Buffer", async (destination) => {
    const { runtime, double } = await launched();
    const bytes = new Uint8Array([9, 0, 255, 9]);
    double.on.read = () => bytes.subarray(1, 3);
    const result = await runtime.downloadFile(BOX, "/f", destination);
    bytes.fill(1);
    expect(result).toStrictEqual(Buffer.from([0, 255]));
    expect(double.calls).toStrictEqual([["fs"], ["read", "/f"]]);
  });

  test.each([["read", undefined], ["copyToHost", "host/f"]] as const)("passes a failed %s through", async (operation, destination) => {
    const { runtime, double } = await launched();
    double.on[operation] = failWith(failure);
    expect(await rejection(runtime.downloadFile(BOX, "/f", destination))).toBe(failure);
  });
});

test.each([
  ["/own", "/own"],
  ["", ""],
  [undefined, "/home/agent"],
  [null, "/home/agent"],
])("getHomeDir of a handle with %j is %j", async (homeDir, expected) => {
  const { runtime, double } = setup();
  expect(await runtime.getHomeDir({ id: "box", homeDir })).toBe(expected);
  expect(double.timeline).toStrictEqual([]);
});
