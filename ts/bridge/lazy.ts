// Everything that only a call needs. It is evaluated at the first call, so that importing stays cheap.

import { tracingChannel } from "node:diagnostics_channel";

export { Call } from "./call";
export { loadAddon, locateMsb } from "./loader";
export { Resource } from "./resource";

export const channel = tracingChannel("@agent-relay/microsandbox");
