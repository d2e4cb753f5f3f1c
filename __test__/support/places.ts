import { outputOf } from "./observe";
import { rejectionOf, sharedSandbox, unique } from "./sandboxes";

/** A new folder that anyone may write to, which root fills with `script`, and the user `agent`'s view from it. */
export async function place(script = ":", image?) {
  const sandbox = await sharedSandbox(image);
  const cwd = `/var/tmp/${unique()}`;
  const sh = (command) => outputOf(sandbox, `set -e; mkdir -p -m 777 ${cwd}; cd ${cwd}; ${command}`, { user: "root" });
  await sh(script);
  return { ...sandbox, cwd, sh, fs: sandbox.runtime.fs(sandbox.handle, { cwd, user: "agent" }) };
}

export const codeOf = async (promise) => (await rejectionOf(promise)).code;
