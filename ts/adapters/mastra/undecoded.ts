// Mastra edits a file by reading all of it as UTF-8 and writing all of it back. Each byte that is not
// UTF-8 has become U+FFFD by then.

import { Buffer } from "node:buffer";
import { FilesystemError } from "@mastra/core/workspace";

const LINE_STARTS = /(?<=\n)/;

/** Gives each line that has U+FFFD the bytes of the line of `old` that it was read from. */
export function withUndecodedLines(text: string, old: Buffer, path: string): Buffer {
  const originals = new Map<string, Buffer[]>();
  for (const line of old.toString("latin1").split(LINE_STARTS).toReversed()) {
    const bytes = Buffer.from(line, "latin1");
    const same = originals.get(bytes.toString()) ?? [];
    same.push(bytes);
    originals.set(bytes.toString(), same);
  }
  const bytesOf = (line: string): Buffer => {
    const bytes = line.includes("\ufffd") ? originals.get(line)?.pop() : Buffer.from(line);
    if (!bytes) throw new FilesystemError(`This would destroy bytes of ${path} that are not UTF-8, and read as U+FFFD. Change their line with a command, such as sed`, "EILSEQ", path);
    return bytes;
  };
  return Buffer.concat(text.split(LINE_STARTS).map(bytesOf));
}
