// A listener on this machine, each of whose connections gets a socket in the guest.

import { once } from "node:events";
import { type AddressInfo, createServer, isIPv6, type Socket } from "node:net";
import type { Core } from "../bridge/core";
import type { Resource } from "../bridge/resource";
import { MicrosandboxLeaseLostError } from "./errors";
import { relay, reset } from "./relay";
import type { ForwardPortOptions, PortForward } from "./types/ports";

/** Where a listener on every address is reached. */
const LOOPBACKS: Record<string, string> = { "0.0.0.0": "127.0.0.1", "::": "::1" };

const ignore = (): void => {};

export async function listen(methods: Core["forward"], target: Resource<unknown>, options: ForwardPortOptions): Promise<PortForward> {
  const clients = new Set<Socket>();

  async function serve(client: Socket): Promise<void> {
    const gone = new AbortController();
    clients.add(client);
    client.on("error", ignore).on("close", () => (clients.delete(client), gone.abort()));
    const opened = await methods.dial({ resource: target.id, options: { signal: gone.signal } });
    if (client.destroyed) opened.close();
    else relay(client, opened);
  }

  function refuse(client: Socket, error: unknown): void {
    reset(client);
    if (error instanceof MicrosandboxLeaseLostError) void close();
  }

  const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => void serve(client).catch((error) => refuse(client, error)));
  try {
    await once(server.listen({ host: options.host ?? "127.0.0.1", port: options.hostPort ?? 0 }), "listening");
  } catch (error) {
    target.close();
    throw error;
  }
  // Such as having no descriptor for one more client, which must not end the process.
  server.on("error", ignore);

  let closing: Promise<void> | undefined;
  const close = (): Promise<void> =>
    (closing ??= new Promise((resolve) => {
      server.close(() => resolve());
      clients.forEach(reset);
      target.close();
    }));
  // It ends only when the runtime is closed.
  target.next().catch(close);

  const { address, port } = server.address() as AddressInfo;
  const host = LOOPBACKS[address] ?? address;
  return { url: `http://${isIPv6(host) ? `[${host}]` : host}:${port}`, port, close, [Symbol.asyncDispose]: close };
}
