// The lines of JSON that the SDK and the CLI exchange.

import { Buffer } from "node:buffer";

/** The SDK takes no longer line. */
const MAX_LINE_BYTES = 500 << 20;
const NEWLINE = 10;

/** The fields that the adapter reads. The guest chooses their values, so none is trusted to be there. */
export interface Frame {
  type?: string;
  subtype?: string;
  uuid?: string;
  command_uuid?: string;
  state?: string;
  sdk_host_only?: boolean;
  filePath?: unknown;
  request_id?: string;
  request?: {
    subtype?: string;
    message?: { id?: unknown; method?: string; params?: { _meta?: Record<string, unknown> } };
    callback_id?: string;
    tool_use_id?: unknown;
    input?: { hook_event_name?: string };
    hooks?: Record<string, Array<{ hookCallbackIds?: string[] }> | undefined>;
  };
  response?: { request_id?: string; response?: { commands?: unknown }; pending_permission_requests?: Frame[]; pending_elicitation_requests?: Frame[] };
  message?: { content?: unknown };
  user_message_uuids?: string[];
}

export interface Line {
  frame: Frame;
  /** The offset in the log that follows it. */
  end: number;
}

export const lineOf = (frame: object): string => `${JSON.stringify(frame)}\n`;

export const listOf = <Item>(value: Item[] | undefined): Item[] => (Array.isArray(value) ? value : []);

function frameOf(text: string): Frame | undefined {
  try {
    return Object(JSON.parse(text)) as Frame;
  } catch {
    // The SDK passes over what is not JSON, too.
    return undefined;
  }
}

export async function* linesIn(chunks: AsyncIterable<Buffer>, start: number): AsyncGenerator<Line, void, undefined> {
  let [pieces, bytes, end] = [[] as Buffer[], 0, start];
  for await (let rest of chunks) {
    for (let at = rest.indexOf(NEWLINE); at >= 0; at = rest.indexOf(NEWLINE)) {
      const frame = frameOf(Buffer.concat([...pieces, rest.subarray(0, at)]).toString());
      end += bytes + at + 1;
      [pieces, bytes, rest] = [[], 0, rest.subarray(at + 1)];
      if (frame) yield { frame, end };
    }
    pieces.push(rest);
    bytes += rest.length;
    if (bytes > MAX_LINE_BYTES) throw new RangeError(`Claude Code wrote a line of over ${MAX_LINE_BYTES >> 20} MiB`);
  }
}
