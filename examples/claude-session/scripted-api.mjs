// A Messages API that follows a script, so that the real CLI runs with no model and no network.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** @typedef {{ type: string, text?: string, name?: string, input?: object, id?: string, content?: unknown }} Block */
/** @typedef {{ role: string, content: string | Block[] }} Message */
/** @typedef {{ text: string } | { tool: string, input: object }} Step */

/**
 * @param {Step} step
 * @param {string} id
 * @param {string} model
 * @returns {Array<{ type: string } & Record<string, unknown>>} the events of a streamed reply
 */
function eventsOf(step, id, model) {
  const usage = { input_tokens: 1, output_tokens: 1 };
  const [block, delta, stopReason] =
    "tool" in step
      ? [{ type: "tool_use", id: `toolu_${id}`, name: step.tool, input: {} }, { type: "input_json_delta", partial_json: JSON.stringify(step.input) }, "tool_use"]
      : [{ type: "text", text: "" }, { type: "text_delta", text: step.text }, "end_turn"];
  return [
    { type: "message_start", message: { id: `msg_${id}`, type: "message", role: "assistant", model, content: [], stop_reason: null, usage } },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: stopReason, stop_sequence: null }, usage },
    { type: "message_stop" },
  ];
}

/**
 * `script` is given the conversation so far. Like a model it keeps no state, so a request can be repeated.
 * @param {(messages: Message[]) => Step | Promise<Step>} script
 * @returns {Promise<{ port: number, close: () => void }>}
 */
export async function startScriptedApi(script) {
  const server = createServer(async (request, response) => {
    if (request.method !== "POST" || request.url?.split("?")[0] !== "/v1/messages") return void response.writeHead(404).end();
    const { messages, model } = /** @type {{ messages: Message[], model: string }} */ (await json(request).catch(() => ({})));
    if (!messages) return void response.writeHead(400).end();
    const events = eventsOf(await script(messages), `${messages.length}`, model);
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(""));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    port: /** @type {import("node:net").AddressInfo} */ (server.address()).port,
    close: () => server.close().closeAllConnections(),
  };
}
