import { once } from "node:events";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { eventually } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { DEBIAN, rejectionOf } from "../support/sandboxes";
import { startServer } from "../support/servers";

/** An echo server behind a forward of a runtime that does not own the sandbox. */
async function forwarded(context) {
  const sandbox = await privateSandbox(context, { image: DEBIAN });
  const server = await startServer(sandbox, "raw");
  const visitor = sandbox.another();
  const forward = await visitor.forwardPort(sandbox.handle, server.port);
  context.onTestFinished(forward.close);
  const dial = () => connect(forward.port, "127.0.0.1");
  async function openSocket() {
    const socket = dial();
    socket.write("echo\nhi");
    await once(socket, "data");
    return { ended: text(socket).catch(({ code }) => code) };
  }
  return { ...sandbox, server, visitor, openSocket, echo: () => text(dial().end("echo\nhi")).catch(({ code }) => code) };
}

test.concurrent("a forward outlasts a dropped link, and a restart of the server and of the sandbox", async (context) => {
  const sandbox = await forwarded(context);
  const { cloud, runtime, handle, server, openSocket, echo } = sandbox;
  const { ended } = await openSocket();
  await cloud.cutConnections();
  expect([await ended, await echo()]).toEqual(["ECONNRESET", "hi"]);

  await server.stop();
  expect(await echo()).toBe("ECONNRESET");
  await startServer(sandbox, "raw", server);
  expect(await echo()).toBe("hi");

  await runtime.stop(handle);
  expect(await echo()).toBe("ECONNRESET");
  await runtime.start(handle);
  await startServer(sandbox, "raw", server);
  expect(await echo()).toBe("hi");
});

test.concurrent("a forward never reaches the next holder of the name", async (context) => {
  const sandbox = await forwarded(context);
  const { runtime, handle, visitor, server, echo } = sandbox;
  await runtime.destroy(handle);
  await runtime.launch({ name: handle.id });
  await startServer(sandbox, "raw", server);
  await visitor.waitForPort(await visitor.getById(handle.id), server.port);
  expect(await echo()).toBe("ECONNRESET");
});

test.concurrent("closing the runtime ends its forwards, sockets and waits", async (context) => {
  const { handle, visitor, server, openSocket, echo } = await forwarded(context);
  const [{ ended }, socket] = [await openSocket(), await visitor.connect(handle, server.port)];
  const failures = [text(socket), visitor.waitForPort(handle, 1)].map(rejectionOf);
  await visitor.close();
  expect((await Promise.all(failures)).map(({ code }) => code)).toEqual(["runtimeClosed", "runtimeClosed"]);
  expect([await ended, await echo()]).toEqual(["ECONNRESET", "ECONNREFUSED"]);
});

test.concurrent("a wait for a port goes on over a new link", async (context) => {
  const sandbox = await privateSandbox(context, { image: DEBIAN });
  await sandbox.cloud.fault({ route: "agent", action: "cut", direction: "toGuest", type: "core.exec.stdin", frame: 6, times: 4 });
  const waiting = sandbox.runtime.waitForPort(sandbox.handle, 8000);
  await eventually(async () => (await sandbox.cloud.faults())[0].fired).toBe(4);
  await Promise.all([waiting, startServer(sandbox, "files", { port: 8000 })]);
});
