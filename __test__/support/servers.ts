import { readFileSync } from "node:fs";
import { outputOf } from "./observe";

const SOURCE = readFileSync(new URL("servers.py", import.meta.url), "utf8");
let lastPort = 20_000;

export const freePort = () => ++lastPort;

/** Starts one of `servers.py`, or with "files" Python's own, in a Debian sandbox, and waits for it. */
export async function startServer(sandbox, kind, { host = "127.0.0.1", port = freePort() } = {}) {
  const args = kind === "files" ? `-m http.server --bind ${host} --directory /tmp ${port}` : `-c "$SOURCE" ${kind} ${host} ${port}`;
  const pid = await outputOf(sandbox, `python3 ${args} </dev/null >/dev/null 2>&1 & echo $!`, { env: { SOURCE } });
  await sandbox.runtime.waitForPort(sandbox.handle, port, { timeoutMs: 200_000 });
  const stop = () => outputOf(sandbox, `kill -9 ${pid.trim()}; while [ -d /proc/${pid.trim()}/fd/0 ]; do sleep 0.1; done`);
  /** A socket to the "raw" server, which has been told what to do. */
  async function ask(line, options?) {
    const socket = await sandbox.runtime.connect(sandbox.handle, port, options);
    socket.write(`${line}\n`);
    return socket;
  }
  return { port, stop, ask };
}
