/// <reference lib="esnext.disposable" />
import type { AbortOptions } from "./options";

export interface WaitForPortOptions extends AbortOptions {
  /** Defaults to 60,000. 0 is no limit. */
  timeoutMs?: number;
  /** The server's durable run. If that ends first, the wait rejects with `code: "runEnded"` and the end of its log. */
  sessionId?: string;
}

/** `signal` gives up the attempt to connect. It has no effect on an open socket. */
export interface ConnectOptions extends AbortOptions {
  /** Keeps the socket writable after the server has ended its side, as in `node:net`. Defaults to `false`. */
  allowHalfOpen?: boolean;
}

/** `signal` gives up the opening. It has no effect on an open forward. */
export interface ForwardPortOptions extends AbortOptions {
  /** Where to listen on this machine. Defaults to `"127.0.0.1"`. */
  host?: string;
  /** Defaults to a free one. */
  hostPort?: number;
}

/** A listener on this machine for a port of one sandbox. It keeps Node alive until it is closed. */
export interface PortForward extends AsyncDisposable {
  /** Such as `http://127.0.0.1:49152`. */
  readonly url: string;
  /** The port on this machine. */
  readonly port: number;
  /** Stops listening, and resets the connections that are open. */
  close(): Promise<void>;
}

/** `signal` gives up the opening. It has no effect on an open route. */
export interface ExposeHostPortOptions extends AbortOptions {
  /** Defaults to a free one. */
  guestPort?: number;
}

/** A port on one sandbox's loopback that leads to a port of this machine's. It keeps Node alive until it is closed. */
export interface HostPortRoute extends AsyncDisposable {
  /** As the guest uses it, such as `http://127.0.0.1:49152`. */
  readonly url: string;
  /** The port in the guest. */
  readonly port: number;
  /** Closes the guest's port, and resets the connections that are open. */
  close(): Promise<void>;
}
