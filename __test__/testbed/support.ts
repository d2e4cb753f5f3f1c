import { once } from "node:events";
import { Sandbox, setDefaultBackend } from "microsandbox";
import { afterAll, afterEach, beforeAll, vi } from "vitest";
import WebSocket from "ws";
import { FrameReader, SESSION_START, encodeFrame } from "../../testbed/cloud/frames.mjs";
import { startCloud } from "../../testbed/cloud/index.mjs";
import type { Cloud } from "../../testbed/cloud/types.d.mts";
import { BUSYBOX } from "../../testbed/images.mjs";

export let cloud: Cloud;

/** Gives the file a loopback cloud, as the npm SDK's default backend. */
export function useCloud() {
  vi.setConfig({ testTimeout: 120_000 });
  // The first start builds the agent.
  beforeAll(async () => {
    cloud = await startCloud();
    setDefaultBackend(cloud.backend);
  }, 900_000);
  afterEach(async () => {
    await cloud.clearFaults();
    await cloud.clearRequests();
    await cloud.setRtt(0);
  });
  afterAll(() => cloud.close(), 60_000);
}

let serial = 0;
export const freshName = () => `box-${++serial}`;
export const builder = (image = BUSYBOX, name = freshName()) => Sandbox.builder(name).image(image);

export async function sh(sandbox: Sandbox, script: string) {
  const output = await sandbox.exec("sh", ["-c", script]);
  return (output.stdout() + output.stderr()).trim();
}

export const record = async (name: string) => (await cloud.sandboxes()).find((sandbox) => sandbox.name === name);
export const statusOf = async (name: string) => (await record(name))?.status;
export const connectionsOf = async (name: string) => (await cloud.connections()).filter((connection) => connection.name === name);

/** A bare agent connection, for what the SDK would never send. */
export async function dial(sandbox: Sandbox) {
  const ws = new WebSocket(`${cloud.url}/v1/sandboxes/by-name/${sandbox.name}/agent`, {
    headers: { authorization: `Bearer ${cloud.apiKey}` },
  });
  const [greeting] = await Promise.race([once(ws, "message"), once(ws, "close")]);
  if (!Buffer.isBuffer(greeting)) throw new Error("dropped at the handshake");
  const firstId = greeting.readUInt32BE(0);
  const reader = new FrameReader();
  const received: string[] = [];
  ws.on("message", (chunk) => received.push(...reader.push(chunk).map((frame) => frame.type)));
  const exec = (script: string, id = firstId) =>
    ws.send(encodeFrame("core.exec.request", id, { cmd: "/bin/sh", args: ["-c", script] }, SESSION_START));
  return { ws, firstId, received, exec };
}
