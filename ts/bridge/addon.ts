// The addon's exports: those of `src/binding/bridge.rs`, and the generated methods.

import type * as Native from "./generated";

export type NativeMethod = (core: NativeCore, id: number, args: object, callbacks: unknown[]) => void;

export type Addon = { [Of in keyof Methods]: Record<keyof Methods[Of], NativeMethod> } & {
  VERSION: string;
  Bridge: new (onEvents: () => void) => NativeBridge;
};

export interface Methods {
  runtime: Native.runtime;
  run: Native.run;
  attachment: Native.attachment;
  lease: Native.lease;
  pool: Native.pool;
  process: Native.process;
  forward: Native.forward;
  route: Native.route;
  fs: Native.fs;
  workspace: Native.workspace;
  resource: Native.resource;
}

export interface NativeCore {
  closeResource(id: number): void;
}

export interface NativeBridge {
  open(opening: Native.Opening): NativeCore;
  abort(id: number): void;
  reply(request: number, succeeded: boolean, value: unknown): void;
  takeEvents(): Native.Event[];
  keepAlive(keep: boolean): void;
  resetGate(): void;
  gateWaiterCount(): number;
}
