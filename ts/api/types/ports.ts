/// <reference lib="esnext.disposable" />
import type { AbortOptions } from "./options";

export interface WaitForPortOptions extends AbortOptions {
  /** Defaults to 60,000. 0 is no limit. */
  timeoutMs?: number;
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
