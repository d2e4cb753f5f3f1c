// Joins a socket of this machine to one in the guest.

import type { Buffer } from "node:buffer";
import type { Socket } from "node:net";
import { duplexOver, type Pipe } from "./streams";

/** An orderly close would pass a cut answer for a whole one. */
export function reset(socket: Socket): void {
  // A socket that has sent its end can no longer be reset.
  if (socket.destroyed || socket.writableEnded || socket.connecting) socket.destroy();
  else socket.resetAndDestroy();
}

/** Moves bytes both ways, each at its reader's pace. A failure of either side resets the other. */
export function relay(socket: Socket, opened: Pipe<Buffer>): void {
  const guest = duplexOver(opened, true);
  guest.on("error", () => reset(socket));
  // After two orderly ends, the guest's side closes itself once it has sent everything.
  socket.on("close", () => (socket.readableEnded && socket.writableFinished) || guest.destroy());
  socket.pipe(guest).pipe(socket);
}
