// A port in the guest, each of whose clients gets a connection to one port of this machine's loopback.

import { setMaxListeners } from "node:events";
import { connect, type LookupFunction, type Socket } from "node:net";
import type { Core } from "../bridge/core";
import type { Resource } from "../bridge/resource";
import { relay, reset } from "./relay";
import type { HostPortRoute } from "./types/ports";

/** A guest must not use up this process's descriptors. Further clients wait in the guest. */
const MAX_SOCKETS = 256;
/** Each client takes a round trip to accept, so several are asked for at once. */
const ACCEPTS_AT_ONCE = 8;
/** A busy server is waited for, and not taken for absent. */
const CONNECT_TIMEOUT_MS = 30_000;

const ignore = (): void => {};

/** A server on `localhost` may have either address, and no resolver is asked which. */
const bothLoopbacks: LookupFunction = (_name, _options, done) =>
  process.nextTick(done, null, [{ address: "127.0.0.1", family: 4 }, { address: "::1", family: 6 }]);

export async function serveRoute(methods: Core["route"], route: Resource<number>, hostPort: number): Promise<HostPortRoute> {
  const port = (await route.next()) as number;
  const [sockets, closed] = [new Set<Socket>(), new AbortController()];
  const waitingForRoom: Array<() => void> = [];
  const accepting: Array<Promise<void>> = [];
  let room = MAX_SOCKETS;
  setMaxListeners(0, closed.signal);

  async function acceptNext(): Promise<void> {
    if (room > 0) room--;
    else await new Promise<void>((resolve) => waitingForRoom.push(resolve));
    const opened = await methods.accept({ resource: route.id, options: { signal: closed.signal } });
    if (closed.signal.aborted) return opened.close();
    const socket = connect({
      host: "localhost",
      port: hostPort,
      lookup: bothLoopbacks,
      autoSelectFamily: true,
      autoSelectFamilyAttemptTimeout: CONNECT_TIMEOUT_MS,
      allowHalfOpen: true,
      noDelay: true,
    });
    sockets.add(socket);
    socket.on("error", ignore).on("close", () => {
      sockets.delete(socket);
      const next = waitingForRoom.shift();
      if (next) next();
      else room++;
    });
    relay(socket, opened);
  }

  async function acceptAll(): Promise<void> {
    try {
      while (!closed.signal.aborted) await acceptNext();
    } catch {
      // The route, the runtime, the lease or the sandbox has ended.
      end();
    }
  }

  function end(): void {
    closed.abort();
    route.close();
    sockets.forEach(reset);
    for (const resume of waitingForRoom.splice(0)) resume();
  }

  async function close(): Promise<void> {
    end();
    await Promise.all(accepting);
  }

  accepting.push(...Array.from({ length: ACCEPTS_AT_ONCE }, acceptAll));
  return { url: `http://127.0.0.1:${port}`, port, close, [Symbol.asyncDispose]: close };
}
