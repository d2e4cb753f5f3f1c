// One client's WebSocket to a sandbox's agent.
import { DelayLine } from "./delay-line.mjs";
import { FrameReader, SHUTDOWN, TERMINAL, encodeFrame, rawFrame } from "./frames.mjs";

/** @import { Socket } from "node:net" */
/** @import { Frame } from "./frames.mjs" */
/** @import { Guest } from "./guest.mjs" */
/** @import { State } from "./server.mjs" */
/** @import { Direction, Fault } from "./types.d.mts" */

/** Bytes under way in one direction, above which their source is paused. */
const WINDOW_BYTES = 16 << 20;

/** Outside a VM, `core.shutdown` and `core.clock.sync` would act on the real machine. */
const FORWARDED = /^core\.(exec\.(request|stdin|signal|resize)|fs\.(request|data)|tcp\.(connect|data|eof|close))$/;

export class Connection {
  /** The ids of its running commands. @type {Set<number>} */
  execs = new Set();
  stalled = false;
  #open = true;
  #lines = { toGuest: new DelayLine(), toClient: new DelayLine() };
  #queued = { toGuest: 0, toClient: 0 };
  /** The guest's frames since the last flush, which leave as one message. @type {Buffer[]} */
  #batch = [];
  /** Continues a flood once the client has caught up. @type {(() => void) | undefined} */
  #onRoom;
  #state;
  #guest;
  #ws;
  #socket;
  #ids;

  /**
   * @param {State} state
   * @param {string} name
   * @param {Guest} guest
   * @param {any} ws
   * @param {Socket} socket
   */
  constructor(state, name, guest, ws, socket) {
    this.name = name;
    this.#state = state;
    this.#guest = guest;
    this.#ws = ws;
    this.#socket = socket;
    this.#ids = guest.attach(this);
    ws.on("error", () => this.cut());
    if (!this.#ids) {
      socket.destroySoon();
      return;
    }
    state.connections.add(this);
    ws.on("close", () => this.cut());
    const reader = new FrameReader();
    ws.on("message", (/** @type {Buffer} */ chunk) => {
      if (!this.#carrying) return;
      try {
        for (const frame of reader.push(chunk)) this.#fromClient(frame);
      } catch {
        this.#count("refused", "undecodable");
        this.cut();
      }
    });
    // It follows the upgrade's reply, which has paid the delay already.
    const range = Buffer.alloc(8);
    range.writeUInt32BE(this.#ids.start, 0);
    range.writeUInt32BE(this.#ids.end, 4);
    ws.send(Buffer.concat([range, guest.readyFrame]));
  }

  get #carrying() {
    return this.#open && !this.stalled;
  }

  get queuedBytes() {
    return this.#queued.toGuest + this.#queued.toClient;
  }

  /** @param {Frame} frame */
  #fromClient(frame) {
    if (!this.#carrying || !this.#ids) return;
    const ownId = frame.id >= this.#ids.start && frame.id < this.#ids.end;
    if (!ownId || frame.flags & SHUTDOWN || !FORWARDED.test(frame.type)) return this.#count("refused", frame.type);

    this.#pass("toGuest", frame, () => {
      this.#queued.toGuest += frame.bytes.length;
      if (this.#queued.toGuest > WINDOW_BYTES) this.#ws.pause();
      this.#later("toGuest", frame.bytes.length, () => {
        if (frame.type === "core.exec.request") this.execs.add(frame.id);
        this.#guest.write(frame.bytes, () => {
          this.#queued.toGuest -= frame.bytes.length;
          if (this.#queued.toGuest <= WINDOW_BYTES) this.#ws.resume();
        });
      });
    });
  }

  /** @param {Frame} frame */
  fromGuest(frame) {
    if (this.#carrying) this.#pass("toClient", frame, () => this.#batch.push(frame.bytes));
  }

  /**
   * Forwards a frame, unless a fault has other plans for it.
   * @param {Direction} direction
   * @param {Frame} frame
   * @param {() => void} forward
   */
  #pass(direction, frame, forward) {
    const fault = this.#state.faults.forFrame(this, direction, frame);
    if (!fault || (fault.action === "cut" && fault.afterEffect)) {
      this.#count(direction, frame.type);
      forward();
    }
    if (fault?.action === "cut") this.cut();
    if (fault?.action === "flood") this.#flood(frame, fault);
    if (fault?.action === "refuse" && fault.kind === "error") this.#send(encodeFrame("core.error", frame.id, { kind: "unsupported_message_type", message: "refused" }, TERMINAL));
    if (fault?.action === "garbage") this.#send(garbage(frame, fault.kind));
  }

  flush() {
    if (this.#batch.length === 0) return;
    const batch = this.#batch.splice(0);
    this.#send(batch.length === 1 ? batch[0] : Buffer.concat(batch));
  }

  /** @param {Buffer} bytes */
  #send(bytes) {
    this.#queued.toClient += bytes.length;
    if (this.#queued.toClient > WINDOW_BYTES) this.#guest.setCongested(this, true);
    const sent = () => {
      this.#queued.toClient -= bytes.length;
      if (this.#queued.toClient > WINDOW_BYTES / 2) return;
      this.#guest.setCongested(this, false);
      if (this.#onRoom) setImmediate(this.#onRoom);
      this.#onRoom = undefined;
    };
    this.#later("toClient", bytes.length, () => (this.stalled ? sent() : this.#ws.send(bytes, sent)));
  }

  /**
   * @param {Frame} request
   * @param {Fault & { action: "flood" }} fault
   */
  #flood(request, { frames = Infinity, frameBytes = 65536 }) {
    const exec = request.type === "core.exec.request";
    const data = encodeFrame(exec ? "core.exec.stdout" : "core.fs.data", request.id, { data: Buffer.alloc(frameBytes, "x") });
    if (exec) this.#send(encodeFrame("core.exec.started", request.id, { pid: 2 }));
    let left = frames;
    const pump = () => {
      while (this.#carrying && left > 0 && this.#queued.toClient <= WINDOW_BYTES) {
        const count = Math.min(left, Math.ceil(65536 / data.length));
        this.#send(Buffer.concat(Array(count).fill(data)));
        left -= count;
      }
      if (!this.#carrying) return;
      const waiting = this.#onRoom;
      if (left > 0) this.#onRoom = waiting ? () => [pump, waiting].forEach((resume) => resume()) : pump;
      else this.#send(encodeFrame(endType(request), request.id, exec ? { code: 0 } : { ok: true }, TERMINAL));
    };
    pump();
  }

  /** Ends the connection with no closing handshake. Frames already under way arrive first. */
  cut() {
    const ids = this.#ids;
    if (!this.#open || !ids) return;
    this.#open = false;
    this.flush();
    this.#state.connections.delete(this);
    this.#later("toClient", 0, () => this.#socket.destroySoon());
    this.#later("toGuest", 0, () => this.#guest.detach(this, ids));
  }

  guestGone() {
    if (!this.stalled) this.cut();
  }

  /**
   * @param {Direction} direction
   * @param {number} bytes
   * @param {() => void} step
   */
  #later(direction, bytes, step) {
    const { rttMs, mbitPerS, busyUntil, log } = this.#state;
    log.bytes[direction] += bytes;
    const now = performance.now();
    busyUntil[direction] = mbitPerS > 0 ? Math.max(now, busyUntil[direction]) + bytes / (mbitPerS * 125) : now;
    this.#lines[direction].add(busyUntil[direction] - now + rttMs / 2, step);
  }

  /**
   * @param {Direction | "refused"} kind
   * @param {string} type
   */
  #count(kind, type) {
    const counts = this.#state.log.frames[kind];
    counts[type] = (counts[type] ?? 0) + 1;
  }
}

/** @param {Frame} request */
const endType = (request) => (request.type === "core.exec.request" ? "core.exec.exited" : "core.fs.response");

/**
 * @param {Frame} request
 * @param {"cbor" | "length" | "payload"} [kind]
 * @returns {Buffer}
 */
function garbage(request, kind = "cbor") {
  if (kind === "length") return Buffer.alloc(64, 0xff);
  if (kind === "cbor") return rawFrame(request.id, TERMINAL, Buffer.alloc(64, 0xff));
  return encodeFrame(endType(request), request.id, "not the payload of this type", TERMINAL);
}
