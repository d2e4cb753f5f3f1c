// The addon's exports, as `src/binding/port.rs` defines them.

import type { Buffer } from "node:buffer";
import type { ErrorData } from "./error-data";
import type { SdkRequest } from "./sdk-calls";
import type { LogRecord } from "./types/options";

export interface Addon {
  VERSION: string;
  Port: new (onEvents: () => void) => NativePort;
}

export type NativeCore = { readonly nativeCore: unique symbol };

export interface NativePort {
  open(options: object, msb: MsbLocation): NativeCore;
  call(core: NativeCore, id: number, method: string, args: object): void;
  abort(id: number): void;
  reply(request: number, succeeded: boolean, value: unknown): void;
  drain(): PortEvent[];
  keepAlive(keep: boolean): void;
  nearest(word: string, known: string[]): string | null;
  resetGate(): void;
  gateWaiterCount(): number;
}

export interface MsbLocation {
  path?: string;
  installCommand: string;
}

export type PortEvent = { type: "release"; value: number } | (CallEvent & { call: number });

export type CallEvent =
  | { type: "resolved"; value: unknown }
  | { type: "rejected"; value: ErrorData }
  /** The last event of a call. A reclamation can put it long after the call has settled. */
  | { type: "finished" }
  | { type: "request"; value: SdkRequest }
  | { type: "onStdout" | "onStderr"; value: Buffer }
  | { type: "onProgress"; value: object }
  | { type: "reclaimFailed"; value: { name: string; error: ErrorData } }
  | { type: "warning"; value: { code: string; message: string } }
  | { type: "log"; value: LogRecord };
