import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { Agent, get } from "node:http";
import { connect, createServer } from "node:net";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { WebSocket } from "ws";
import { eventually, MIB, outputOf, sha256, untilExists } from "../support/observe";
import { DEBIAN, isLocal, isNative, newRuntime, ON_MICROVM, rejectionOf, unique } from "../support/sandboxes";
import { freePort, startServer } from "../support/servers";

describe.skipIf(!isNative)("with no network, and servers on the guest's loopback alone", () => {
  const runtime = newRuntime({ image: DEBIAN, network: "none" });
  let handle, sandbox, raw;
  beforeAll(async () => {
    handle = await runtime.launch();
    sandbox = { runtime, handle };
    raw = await startServer(sandbox, "raw");
  });
  afterAll(async () => {
    await runtime.destroy(handle);
    await runtime.close();
  });

  const LARGE = randomBytes(isLocal ? 16 * MIB : 64 * MIB);
  const digestOf = async (data) => text((await raw.ask("digest")).end(data));
  /** Until the socket has taken nothing for a second. */
  async function writeUntilHeldUp(socket) {
    let written = 0;
    const all = (async () => {
      for (; written < LARGE.length; written += MIB) await new Promise((resolve) => socket.write(LARGE.subarray(written, written + MIB), resolve));
      socket.end();
    })();
    for (let before; before !== written; await sleep(1000)) before = written;
    return { written, all };
  }

  test("fetch gets a file from Python's http.server", async () => {
    const { port } = await startServer(sandbox, "files");
    const content = LARGE.subarray(0, 3 * MIB);
    await runtime.uploadFile(handle, content, "/tmp/served", { mode: 0o644 });
    await using forward = await runtime.forwardPort(handle, port);
    expect(forward.url).toBe(`http://127.0.0.1:${forward.port}`);
    expect(sha256(Buffer.from(await (await fetch(`${forward.url}/served`)).arrayBuffer()))).toBe(sha256(content));
    const [response] = await once(get({ path: "/absent", createConnection: (_, done) => void runtime.connect(handle, port).then((socket) => done(null, socket), done) }), "response");
    expect([response.statusCode, await text(response)]).toEqual([404, expect.stringContaining("File not found")]);
  });

  test("a server on IPv6 alone is reached", async () => {
    const { ask } = await startServer(sandbox, "raw", { host: "::1" });
    const data = LARGE.subarray(0, 2 * MIB);
    expect(await text((await ask("digest")).end(data))).toBe(sha256(data));
  });

  test("keep-alive, server-sent events and a WebSocket work through a forward", async () => {
    await using forward = await runtime.forwardPort(handle, (await startServer(sandbox, "web")).port);
    const agent = new Agent({ keepAlive: true });
    const peers = new Set();
    for (let count = 0; count < 40; count++) peers.add(await text((await once(get(`${forward.url}/peer`, { agent }), "response"))[0]));
    expect(peers.size).toBe(1);

    const gate = `/tmp/${unique()}`;
    const events = (await fetch(forward.url + gate)).body.pipeThrough(new TextDecoderStream()).getReader();
    expect((await events.read()).value).toBe("data: first\n\n");
    await outputOf(sandbox, `touch ${gate}`);
    expect([(await events.read()).value, (await events.read()).done]).toEqual(["data: last\n\n", true]);

    const socket = new WebSocket(forward.url);
    await once(socket, "open");
    socket.send("héllo");
    expect(String((await once(socket, "message"))[0])).toBe("héllo");
    socket.close(4000);
    expect((await once(socket, "close"))[0]).toBe(4000);
  });

  test("a closed port is refused, and a wait for it ends with its timeout or its signal", ON_MICROVM, async () => {
    const port = freePort();
    expect(await rejectionOf(runtime.connect(handle, port))).toMatchObject({ code: "ECONNREFUSED", port });
    expect(await rejectionOf(runtime.waitForPort(handle, port, { timeoutMs: 300 }))).toMatchObject({ code: "portTimeout", message: expect.stringContaining(`port ${port}`) });
    expect(await rejectionOf(runtime.waitForPort(handle, port, { signal: AbortSignal.timeout(300) }))).toMatchObject({ name: "TimeoutError" });
    await using forward = await runtime.forwardPort(handle, port);
    expect(await rejectionOf(text(connect(forward.port, "127.0.0.1")))).toMatchObject({ code: "ECONNRESET" });
  });

  test("a lease's route reaches a server of the host, and its calls end with the lease", ON_MICROVM, async () => {
    const server = createServer((socket) => socket.end("from the host"));
    await once(server.listen(0, "127.0.0.1"), "listening");
    await using lease = await runtime.acquireLeaseById(handle.id, { ttlMs: 600_000 });
    const route = await runtime.exposeHostPort(lease.handle, server.address().port);
    const visit = () => runtime.exec(handle, `bash -c 'cat </dev/tcp/127.0.0.1/${route.port}'`);
    expect(await visit()).toEqual({ output: "from the host", exitCode: 0 });
    const open = rejectionOf(runtime.exec(lease.handle, "sleep 600"));
    await lease.release();
    expect([(await open).code, (await visit()).output]).toEqual(["leaseLost", expect.stringContaining("Connection refused")]);
    server.close();
  });

  test.each(["connect", "forwardPort"])("through %s, either side may end first, and a reset is an error", async (way) => {
    await using forward = await runtime.forwardPort(handle, raw.port);
    async function ask(line) {
      if (way === "connect") return raw.ask(line, { allowHalfOpen: true });
      const socket = connect({ host: "127.0.0.1", port: forward.port, allowHalfOpen: true });
      socket.write(`${line}\n`);
      return socket;
    }
    const [path, data] = [`/tmp/${unique()}`, LARGE.subarray(0, 3 * MIB)];
    expect(await text((await ask("digest")).end(data))).toBe(sha256(data));

    const late = await ask(`save ${path}`);
    await once(late.resume(), "end");
    await once(late.end(data), "close");
    expect(await outputOf(sandbox, `${untilExists(path)}; sha256sum <${path}`)).toContain(sha256(data));

    const doomed = await ask("reset");
    expect(String((await once(doomed, "data"))[0])).toBe("part");
    doomed.write("x");
    expect((await once(doomed, "error"))[0]).toMatchObject({ code: "ECONNRESET" });
  });

  test("a socket closes by itself after the server's end, and one that is destroyed delivers what it had written", async () => {
    await once(await raw.ask("nothing"), "close");
    for (let round = 0; round < 20; round++) {
      const path = `/tmp/${unique()}`;
      const socket = await runtime.connect(handle, raw.port);
      socket.write(`save ${path}\nlast words`, () => socket.destroy());
      expect(await outputOf(sandbox, `${untilExists(path)}; cat ${path}`, { timeoutMs: 20_000 })).toBe("last words");
    }
  });

  test("200 sockets at once each get their own echo, and leave no descriptor in the helper", async () => {
    const count = async () => (await outputOf(sandbox, "ls -l /proc/$PPID/fd/", { user: "root" })).split("\n").filter((line) => /socket|tcp/.test(line)).length;
    const before = await count();
    const sockets = await Promise.all(Array.from({ length: 200 }, () => raw.ask("echo")));
    const sent = sockets.map((_, index) => LARGE.subarray(index, index + (isLocal ? 40_000 : 600_000)));
    const echoes = await Promise.all(sockets.map((socket, index) => buffer(socket.end(sent[index]))));
    expect(echoes.map(sha256)).toEqual(sent.map(sha256));
    await eventually(count).toBeLessThanOrEqual(before);
  });

  test("a server that does not read holds up its own socket alone, and loses nothing", ON_MICROVM, async () => {
    const gate = `/tmp/${unique()}`;
    const [stuck, other] = [await raw.ask(`digest ${gate}`), LARGE.subarray(0, 4 * MIB)];
    const [{ written, all }, digest] = await Promise.all([writeUntilHeldUp(stuck), digestOf(other)]);
    expect([written < LARGE.length, digest, await digestOf(other)]).toEqual([true, sha256(other), sha256(other)]);
    await outputOf(sandbox, `touch ${gate}`);
    expect((await Promise.all([text(stuck), all]))[0]).toBe(sha256(LARGE));
  });

  test("small writes to a server that does not read never stall the sandbox", async (context) => {
    const gate = `/tmp/${unique()}`;
    context.onTestFinished(() => outputOf(sandbox, `touch ${gate}`));
    const socket = await raw.ask(`digest ${gate}`);
    let written = 0;
    const write = (error?) => error || socket.write(LARGE.subarray(0, 3000), (failure) => (written++, write(failure)));
    write();
    for (let before; before !== written; await sleep(1000)) before = written;
    expect(await outputOf(sandbox, "echo alive", { timeoutMs: 20_000 })).toBe("alive\n");
    socket.destroy();
  });

  test("writes to an echo server wait for its answers to be read", async () => {
    const socket = await raw.ask("echo");
    const { written, all } = await writeUntilHeldUp(socket);
    expect([written < LARGE.length / 2, await outputOf(sandbox, "echo alive")]).toEqual([true, "alive\n"]);
    expect(sha256((await Promise.all([buffer(socket), all]))[0])).toBe(sha256(LARGE));
  });

  const senders = async () => Number(await outputOf(sandbox, `grep -c ' 0100007F:${raw.port.toString(16).toUpperCase()} 0100007F:.... 01 ' /proc/net/tcp; true`));

  test("a reader that stalls holds the server back, and then gets all of 200 MiB", async () => {
    await using forward = await runtime.forwardPort(handle, raw.port);
    const socket = connect(forward.port, "127.0.0.1");
    socket.write("send 200\n");
    let bytes = 0;
    for await (const chunk of socket) {
      if (bytes < 100 * MIB && bytes + chunk.length >= 100 * MIB) {
        await sleep(2000);
        expect(await senders()).toBeGreaterThan(0);
      }
      bytes += chunk.length;
    }
    expect(bytes).toBe(200 * MIB);
  });

  test("a download that is given up stops its server", async () => {
    const socket = await raw.ask("send 1000000");
    await once(socket, "readable");
    const before = await senders();
    socket.destroy();
    await eventually(senders, 8000).toBeLessThan(before);
  });

  test("a forward listens where it is told, names a port that is taken, and frees its own", async () => {
    const first = await runtime.forwardPort(handle, String(raw.port), { host: "::1" });
    const where = { host: "::1", hostPort: first.port };
    expect(await rejectionOf(runtime.forwardPort(handle, raw.port, where))).toMatchObject({ code: "EADDRINUSE" });
    const open = connect(first.port, "::1");
    await once(open.on("connect", () => open.write("echo\nhi")), "data");
    const [[error]] = await Promise.all([once(open, "error"), first.close()]);
    await using second = await runtime.forwardPort(handle, raw.port, where);
    expect([error.code, second.url]).toEqual(["ECONNRESET", `http://[::1]:${first.port}`]);
  });

  test.each([0, 65_536, 1.5, "http", undefined])("%j is not a port", async (port) => {
    for (const method of ["connect", "waitForPort", "forwardPort"]) {
      expect(await rejectionOf(runtime[method](handle, port))).toMatchObject({ code: "invalidArgument", field: "port" });
    }
  });
});
