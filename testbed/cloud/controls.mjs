// The server's side of the controls. They pass by the API key, the delay, the faults and the log.
import { BUSYBOX } from "../images.mjs";
import { find } from "./routes.mjs";

/** @import { Connection } from "./connection.mjs" */
/** @import { State } from "./server.mjs" */
/** @import { Controls, RequestLog } from "./types.d.mts" */

/** @returns {RequestLog} */
export const emptyLog = () => ({ http: [], frames: { toGuest: {}, toClient: {}, refused: {} }, bytes: { toGuest: 0, toClient: 0 } });

/**
 * @param {State} state
 * @returns {Controls & { apiKey(): Promise<string> }}
 */
export function controls(state) {
  /**
   * @param {string | undefined} name
   * @param {(connection: Connection) => void} act
   */
  function eachConnection(name, act) {
    const connections = [...state.connections].filter((connection) => connection.name === (name ?? connection.name));
    connections.forEach(act);
    return connections.length;
  }

  return {
    apiKey: async () => state.apiKey,
    async setRtt(ms) {
      if (!Number.isFinite(ms) || ms < 0) throw new Error("the delay must be 0 ms or more");
      state.rttMs = ms;
    },
    async setBandwidth(mbitPerS) {
      if (!Number.isFinite(mbitPerS) || mbitPerS < 0) throw new Error("the bandwidth must be 0, for no limit, or more");
      state.mbitPerS = mbitPerS;
    },
    sandboxes: async () =>
      state.sandboxes.all.map(({ id, name, status, spec, guest }) => ({ id, name, status, labels: spec.labels ?? {}, spec, pid: guest?.pid ?? null })),
    async seed(count, labels, options) {
      const names = [];
      while (names.length < count) {
        const name = `${options?.prefix ?? "seed"}-${state.sandboxes.nextSerial}`;
        const sandbox = state.sandboxes.add({ name, image: { type: "oci", reference: BUSYBOX }, labels: labels ?? {}, mounts: [] });
        if (options?.boot) await sandbox.start(0);
        else sandbox.status = options?.status ?? "running";
        names.push(name);
      }
      return names;
    },
    requests: async () => state.log,
    clearRequests: async () => void (state.log = emptyLog()),
    connections: async () => [...state.connections].map(({ name, execs, stalled, queuedBytes }) => ({ name, execs: execs.size, stalled, queuedBytes })),
    cutConnections: async (name) => eachConnection(name, (connection) => connection.cut()),
    stallConnections: async (name) => eachConnection(name, (connection) => (connection.stalled = true)),
    crash: (name) => find(state, { name }).crash(),
    rename: async (name, newName) => state.sandboxes.rename(find(state, { name }), newName),
    show: async (name, fields) => void (find(state, { name }).shown = fields),
    fault: async (fault) => state.faults.add(fault),
    faults: async () => state.faults.list(),
    clearFaults: async () => state.faults.clear(),
  };
}
