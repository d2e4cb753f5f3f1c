// `exposeHostPort`, and `waitForPort` with a server's run.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, MIB, outputOf, sha256 } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { DEBIAN, rejectionOf, startProcess } from "../support/sandboxes";

async function routeTo(context, serve, { host = "127.0.0.1", ...options } = {}) {
  const sandbox = await privateSandbox(context, { image: DEBIAN, network: "none" });
  const sockets = new Set();
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
    serve(socket);
  });
  await once(server.listen(0, host), "listening");
  const route = await sandbox.runtime.exposeHostPort(sandbox.handle, server.address().port, options);
  context.onTestFinished(() => route.close().then(() => void server.close()));
  /** Runs Python in the guest, where `dial()` connects to the route. Gives what it prints, or the name of its error. */
  async function python(code) {
    const stdin = `import hashlib, socket, time\ndial = lambda: socket.create_connection(("127.0.0.1", ${route.port}))\ntry:\n  ${code.replaceAll("\n", "\n  ")}\nexcept OSError as error: print(type(error).__name__)`;
    return (await outputOf(sandbox, "python3", { stdin })).trim();
  }
  return { ...sandbox, route, server, sockets, python };
}

const greet = (socket) => socket.end("hello");
const READ = "print(dial().makefile().read())";

describe.concurrent("a route to the host", () => {
  test.for(["127.0.0.1", "::1"])("reaches a server on %s from the port that was asked for, until it is closed", async (host, context) => {
    const { runtime, handle, route, server, python } = await routeTo(context, greet, { host, guestPort: 4010 });
    expect([route.url, route.port, await python(READ)]).toEqual(["http://127.0.0.1:4010", 4010, "hello"]);
    await expect(runtime.exposeHostPort(handle, server.address().port, { guestPort: 4010 })).rejects.toMatchObject({ code: "EADDRINUSE", port: 4010 });
    expect(await outputOf({ runtime, handle }, `awk '$4 == "0A" { print $2 }' /proc/net/tcp /proc/net/tcp6`)).toBe("0100007F:0FAA\n");
    await route.close();
    expect(await python(READ)).toBe("ConnectionRefusedError");
  });

  test("carries a large request and its answer whole, with a half-close between them", async (context) => {
    const answer = randomBytes(24 * MIB);
    let received = 0;
    const { python } = await routeTo(context, (socket) => socket.on("data", ({ length }) => (received += length)).on("end", () => socket.end(answer)));
    const code = `s = dial(); s.sendall(bytes(${24 * MIB})); s.shutdown(socket.SHUT_WR); time.sleep(0.5); print(hashlib.sha256(s.makefile("rb").read()).hexdigest())`;
    expect([await python(code), received]).toEqual([sha256(answer), 24 * MIB]);
  });

  test("holds back a guest whose server does not read, and no other call", async (context) => {
    const { python } = await routeTo(context, (socket) => socket.pause());
    expect(await python(`s = dial(); s.settimeout(2); s.sendall(bytes(${200 * MIB}))`)).toBe("TimeoutError");
  });

  test("resets a client whose server is absent or is cut off, so that no cut answer looks whole", async (context) => {
    const { server, python } = await routeTo(context, (socket) => socket.write("part", () => setTimeout(() => socket.resetAndDestroy(), 200)));
    expect(await python(READ)).toBe("ConnectionResetError");
    server.close();
    expect(await python(READ)).toBe("ConnectionResetError");
  });

  test("comes back on its port after a cut and after a restart", async (context) => {
    const { cloud, runtime, handle, route, sockets, python } = await routeTo(context, (socket) => socket.once("data", () => socket.end("hello")));
    const ask = () => python("s = dial(); s.send(b'?'); print(s.makefile().read())").catch(String);
    await runtime.startExec(handle, `python3 -c 'import socket; socket.create_connection(("127.0.0.1", ${route.port})).recv(1)'`, { sessionId: "client" });
    await eventually(() => sockets.size).toBe(1);
    await cloud.cutConnections();
    await eventually(ask).toBe("hello");
    await runtime.getRun(handle, "client").wait();
    expect((await runtime.getExecLogs(handle, "client", "")).output).toContain("ConnectionResetError");
    await eventually(() => sockets.size).toBe(0);

    await runtime.stop(handle);
    await runtime.start(handle);
    await eventually(ask).toBe("hello");
  });

  test("takes its port back from a helper that has not noticed a cut", async (context) => {
    const { cloud, handle, another, route, server, python } = await routeTo(context, greet);
    await route.close();
    const sides = [];
    const proxy = createServer((near) => {
      const far = connect(new URL(cloud.url).port, "127.0.0.1");
      sides.push([near, far].map((side) => side.on("error", () => {})));
      near.pipe(far, { end: false }).pipe(near);
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    context.onTestFinished(() => void (proxy.close(), sides.flat().forEach((side) => side.destroy())));
    await using distant = another({ backend: { ...cloud.backend, url: `http://127.0.0.1:${proxy.address().port}` } });
    await distant.exposeHostPort(handle, server.address().port, { guestPort: route.port });
    for (const [near] of sides) near.destroy();
    await eventually(() => python("socket.setdefaulttimeout(1); print(dial().makefile().read())")).toBe("hello");
  });

  test("takes only so many of a guest's clients at once, and serves the rest in turn", async (context) => {
    const { sockets, python } = await routeTo(context, () => {});
    const answered = python("clients = [dial() for _ in range(300)]; print(sum(len(s.recv(1)) + (s.close() or 0) for s in clients))");
    await eventually(() => sockets.size).toBe(256);
    await sleep(500);
    expect(sockets.size).toBe(256);
    const serving = setInterval(() => sockets.forEach((socket) => socket.writableEnded || socket.resume().end("x")), 20);
    expect(await answered.finally(() => clearInterval(serving))).toBe("300");
  });

  test("keeps Node alive until its sandbox has gone, and passes to no other of that name", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    const body = "await newRuntime({ backend: input.backend }).exposeHostPort(input.handle, 9); console.log('open');";
    const other = startProcess(body, { backend: cloud.backend, handle }, { context });
    await eventually(() => other.output.stdout).toBe("open\n");
    expect(await Promise.race([other.ended, sleep(500, "alive")])).toBe("alive");
    await runtime.destroy(handle);
    await runtime.launch({ name: handle.id });
    expect(await other.ended).toMatchObject({ code: 0, stderr: "" });
  });

  test.for([[0, {}, "port"], ["http", {}, "port"], [80, { guestPort: 70_000 }, "guestPort"]])("refuses %j with %j", async ([port, options, field], context) => {
    const { runtime, handle } = await privateSandbox(context);
    await expect(runtime.exposeHostPort(handle, port, options)).rejects.toMatchObject({ name: "TypeError", field });
  });
});

describe.concurrent("a wait for the port of a run", () => {
  test.for([false, true])("fails with the end of its log when it dies, with separateStderr: %s", async (separateStderr, context) => {
    const { runtime, handle } = await privateSandbox(context);
    await runtime.startExec(handle, "seq 5000; sleep 0.3; echo no such module >&2; exit 4", { sessionId: "server", separateStderr });
    const error = await rejectionOf(runtime.waitForPort(handle, 3000, { sessionId: "server", timeoutMs: 0 }));
    expect(error).toMatchObject({ code: "runEnded", sessionId: "server", exitCode: 4, output: expect.stringMatching(/^1\n.*5000\nno such module\n$/s) });
    expect(error.message).toMatch(/^Run "server" ended with exit code 4 .* port 3000\. .{0,2100}5000\nno such module$/s);
  });

  test("resolves for a server that runs or has become a daemon, and fails for a run that does not exist", async (context) => {
    const { runtime, handle } = await privateSandbox(context);
    await runtime.startExec(handle, "sleep 0.3; httpd -f -p 3000", { sessionId: "server" });
    await runtime.waitForPort(handle, 3000, { sessionId: "server" });
    await runtime.getRun(handle, (await runtime.startExec(handle, "httpd -p 3001", { sessionId: "daemon" })).sessionId).wait();
    await runtime.waitForPort(handle, 3001, { sessionId: "daemon" });
    await expect(runtime.waitForPort(handle, 3002, { sessionId: "typo" })).rejects.toMatchObject({ code: "runNotFound" });
  });
});
