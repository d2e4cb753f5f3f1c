// oxlint-disable-next-line typescript/triple-slash-reference -- the declaration bundler reads only what is referenced
/// <reference path="./shell-scripts.d.ts" />
import admitScript from "../src/provider/injected/shell/scripts/admit.sh";
import logScript from "../src/provider/injected/shell/scripts/log.sh";
import statusScript from "../src/provider/injected/shell/scripts/status.sh";
import { bridgeIfOpen } from "./bridge/bridge";

/** The guest scripts, exactly as an injected `sdk` gets them after `-c`. */
export const MICROSANDBOX_RUN_ADMIT_SCRIPT: string = admitScript;
export const MICROSANDBOX_RUN_STATUS_SCRIPT: string = statusScript;
export const MICROSANDBOX_RUN_LOG_SCRIPT: string = logScript;

/** Clears the gate's scope, queue and poison, without waking anyone. */
export function __resetBackendGateForTests(): void {
  bridgeIfOpen()?.native.resetGate();
}

/** How many calls are queued at the gate now. */
export function __backendGateWaiterCountForTests(): number {
  return bridgeIfOpen()?.native.gateWaiterCount() ?? 0;
}
