// A proxy in front of a sandbox's agent, which shows a test each frame and lets it decide.

import { createHash } from "node:crypto";
import { once } from "node:events";
import { renameSync } from "node:fs";
import { createServer as createHttpServer, request } from "node:http";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { decode } from "cborg";
import { createWebSocketStream, WebSocket, WebSocketServer } from "ws";
import { FrameReader } from "../../testbed/cloud/frames.mjs";
import { isLocal } from "./provider.mjs";

const ID_RANGE_BYTES = 8;
const FRAME_HEADER_BYTES = 9;

export const payloadOf = (frame) => decode(decode(frame.bytes.subarray(FRAME_HEADER_BYTES)).p);

/** One client's connection. A test may keep its own notes on it. */
class Connection {
  isOpen = true;
  #ends;

  constructor(client, guest, onFrame) {
    this.#ends = { toClient: client, toGuest: guest };
    this.#read(client, "toGuest", 0, onFrame);
    this.#read(guest, "toClient", ID_RANGE_BYTES, onFrame);
  }

  #read(source, direction, unframedBytes, onFrame) {
    const reader = new FrameReader();
    for (const event of ["end", "error", "close"]) source.on(event, () => this.cut());
    source.on("data", (chunk) => {
      const unframed = chunk.subarray(0, unframedBytes);
      unframedBytes -= unframed.length;
      if (unframed.length > 0) this.send(direction, unframed);
      for (const frame of reader.push(chunk.subarray(unframed.length))) {
        if (this.isOpen) onFrame({ ...frame, direction, connection: this, forward: () => this.send(direction, frame.bytes) });
      }
    });
  }

  /** Resolves once the bytes have left, so that a flood goes at its reader's pace. */
  send(direction, bytes) {
    return new Promise((resolve) => (this.isOpen ? this.#ends[direction].write(bytes, resolve) : resolve()));
  }

  /** What has been sent still arrives. */
  cut() {
    if (!this.isOpen) return;
    this.isOpen = false;
    for (const end of Object.values(this.#ends)) end.end();
  }
}

export function agentSocketOf(name) {
  return join(process.env.MSB_HOME, "run/sandboxes", createHash("sha256").update(name).digest("hex").slice(0, 24), "agent.sock");
}

/** Takes the place of the microVM's socket, so every new connection to the sandbox passes through. */
async function inFrontOfSocket(name, onConnection) {
  const path = agentSocketOf(name);
  const moved = join(path, "../real.sock");
  renameSync(path, moved);
  const server = createServer((client) => onConnection(client, connect(moved))).listen(path);
  await once(server, "listening");
  const stop = () => {
    server.close();
    renameSync(moved, path);
  };
  return { overrides: {}, stop };
}

async function inFrontOfCloud(backend, onConnection) {
  const server = createHttpServer((incoming, response) => {
    const { method, headers, url } = incoming;
    const relay = (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers));
    incoming.pipe(request(backend.url + url, { method, headers }, relay).on("error", () => response.destroy()));
  });
  new WebSocketServer({ server }).on("connection", (client, { url, headers: { authorization } }) => {
    const guest = new WebSocket(backend.url.replace("http", "ws") + url, { headers: { authorization } });
    onConnection(createWebSocketStream(client), createWebSocketStream(guest));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stop = () => server.close().closeAllConnections();
  return { overrides: { backend: { ...backend, url: `http://127.0.0.1:${server.address().port}` } }, stop };
}

/**
 * A runtime made with the result's `overrides` reaches the sandbox through the proxy. `onFrame` gets
 * `{ id, type, bytes, direction, connection, forward }`, and a frame that it does not forward is lost.
 */
export async function agentProxy(name, onFrame) {
  const connections = [];
  const onConnection = (client, guest) => connections.push(new Connection(client, guest, onFrame));
  const { overrides, stop } = isLocal
    ? await inFrontOfSocket(name, onConnection)
    : await inFrontOfCloud(JSON.parse(process.env.TESTBED_BACKEND), onConnection);
  let isClosed = false;
  const close = () => {
    if (isClosed) return;
    isClosed = true;
    connections.forEach((connection) => connection.cut());
    stop();
  };
  return { overrides, close };
}
