import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { allowInsecureRegistry, startRegistry } from "../../testbed/registry.mjs";
import { BUSYBOX, inAnotherProcess, newRuntime, rejectionOf, tempFolder, unique } from "../support/sandboxes";

/** The folder of a sandbox blocks its name even when no record is left. */
const isNameTaken = (name) => existsSync(join(process.env.MSB_HOME, "sandboxes", name));

describe("a launch that fails leaves its name free:", () => {
  test.each([
    ["a disk that is too small", { diskMiB: 64 }, { name: "TypeError", field: "diskMiB" }],
    ["a disk that is too large", { diskMiB: 2 ** 30 }, { name: "TypeError", field: "diskMiB" }],
    ["a disk for a host folder", { diskMiB: 512, image: "./no-such-folder" }, { name: "MicrosandboxUnsupportedError", feature: "diskMiB" }],
    ["a host folder that is missing", { image: "./no-such-folder" }, { message: expect.stringContaining("no-such-folder") }],
    ["a user that the image lacks", { user: "nobody-here", network: "none" }, { message: expect.stringContaining("nobody-here") }],
  ])("%s", async (_, options, expected) => {
    const [runtime, name] = [newRuntime(), unique()];
    const error = await rejectionOf(runtime.launch({ name, ...options }));
    expect(error).toMatchObject(expected);
    expect(await runtime.getById(name, { states: null })).toBeNull();
    expect(isNameTaken(name)).toBe(false);
  });
});

/**
 * Fronts a registry. Until `releaseUrl` is fetched, a layer stops halfway and stays open, so a pull
 * that went on after its launch had ended would keep the layer from every later one.
 */
async function startStallingFront(registryHost) {
  let isReleased = false;
  const server = createServer(({ url, method, headers }, response) => {
    isReleased ||= url === "/release";
    const forwarded = request(`http://${registryHost}${url}`, { method, headers }, async (answer) => {
      const body = Buffer.concat(await answer.toArray());
      response.writeHead(answer.statusCode, answer.headers);
      if (isReleased || body.length < 100_000) response.end(body);
      else response.write(body.subarray(0, body.length >> 1));
    });
    forwarded.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const host = `127.0.0.1:${server.address().port}`;
  return { host, releaseUrl: `http://${host}/release`, close: () => server.close().closeAllConnections() };
}

/** Runs in a process of its own, whose empty home has to pull the image. */
const PULLING = `
  const { image, elsewhere, registryAuth, home } = input;
  const runtime = newRuntime({ image, registryAuth, home, network: "none", cpus: 1, memoryMiB: 512, logger: console.error });
  const failure = (options) => runtime.launch(options).then(() => "launched", (error) => error.stack ?? error);
  const isMidway = ({ downloadedBytes, totalBytes }) => downloadedBytes > 0 && downloadedBytes < totalBytes;
  const seen = { stages: [] };

  seen.wrongPassword = await failure({ registryAuth: { ...registryAuth, password: "wrong-password-3e1f" } });
  seen.otherRegistry = await failure({ image: elsewhere });

  const abort = new AbortController();
  seen.aborted = await failure({ signal: abort.signal, onProgress: (progress) => isMidway(progress) && abort.abort("enough") });
  seen.threw = await failure({ onProgress: (progress) => { if (progress.stage === "pulling") throw "from the callback"; } });
  seen.records = await runtime.countByLabels({}, { states: null });

  await fetch(input.releaseUrl);
  const settings = { cpus: 2, memoryMiB: 300, diskMiB: 257, user: "agent" };
  const handle = await runtime.launch({ ...settings, onProgress: (progress) => seen.stages.push(progress) });
  try {
    seen.guest = (await runtime.exec(handle, "id -un; nproc")).output;
    seen.metrics = await runtime.getMetrics(handle);
    seen.diskKiB = Number((await runtime.exec(handle, "df -Pk / | awk 'NR == 2 { print $2 }'")).output);
  } finally {
    await runtime.destroy(handle);
  }
  const untilBoot = (options) => newRuntime({ image, home, ...options }).launch({ onProgress: ({ stage }) => { if (stage === "resolving") seen.asked++; }, user: "nobody-here" }).catch((error) => error.name);
  seen.asked = 0;
  seen.cached = [await untilBoot({}), await untilBoot({ registryAuth: { ...registryAuth, password: "wrong-password-3e1f" } }), await untilBoot({ registryAuth })];
  console.log(JSON.stringify(seen));
`;

test("a private image is pulled with progress, after pulls that failed or were stopped, and boots with the launch's settings", async () => {
  const registryAuth = { username: "fleet", password: "right-password-8a4c" };
  const [registry, elsewhere] = [await startRegistry({ auth: registryAuth }), await startRegistry({ auth: registryAuth })];
  const front = await startStallingFront(registry.host);
  onTestFinished(() => Promise.all([registry.close(), elsewhere.close(), front.close()]));
  const home = tempFolder();
  for (const { host } of [front, elsewhere]) allowInsecureRegistry(process.env.MSB_HOME, host);

  const input = { home, registryAuth, image: `${front.host}/${BUSYBOX}`, elsewhere: elsewhere.reference(BUSYBOX), releaseUrl: front.releaseUrl };
  const printed = await inAnotherProcess(PULLING, input);
  const seen = JSON.parse(printed);

  expect(printed).not.toMatch(/(right|wrong)-password/);
  expect(seen.wrongPassword).toMatch(/ImageError.*give `registryAuth`/s);
  expect(seen.otherRegistry).toContain("ImageError");
  // It takes the same password, so any 200 would mean that the runtime's had been sent there.
  expect(new Set(elsewhere.requests.map(({ status }) => status))).toStrictEqual(new Set([401]));
  expect(seen).toMatchObject({ aborted: "enough", threw: "from the callback", records: 0 });

  expect([...new Set(seen.stages.map(({ stage }) => stage))]).toStrictEqual(["resolving", "pulling", "unpacking", "booting", "ready"]);
  const pulling = seen.stages.filter(({ stage }) => stage === "pulling");
  const downloaded = pulling.map(({ downloadedBytes }) => downloadedBytes);
  expect(downloaded.length).toBeGreaterThan(2);
  expect(downloaded).toStrictEqual(downloaded.toSorted((a, b) => a - b));
  expect(downloaded.at(-1)).toBe(pulling[0].totalBytes);

  // Now that it is cached, the registry still decides who has it. A login that it has accepted gets as far as the boot.
  expect(seen).toMatchObject({ cached: ["ImageError", "ImageError", "Error"], asked: 2 });

  expect(seen.guest).toBe("agent\n2\n");
  expect(seen.metrics.memoryLimitBytes).toBe(300 << 20);
  expect(seen.diskKiB >> 10).toBeGreaterThan(150);
  expect(seen.diskKiB >> 10).toBeLessThan(270);
});
