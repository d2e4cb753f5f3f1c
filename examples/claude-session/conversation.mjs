// What the scripted model does: it adds three lines to a file, asking for permission each time.

export const STEPS = ["one", "two", "three"];

/**
 * The prompt names the file.
 * @param {import("./scripted-api.mjs").Message[]} messages
 * @returns {import("./scripted-api.mjs").Step}
 */
export function script(messages) {
  const [file] = /\/tmp\/[\w-]+/.exec(JSON.stringify(messages[0])) ?? [];
  const step = STEPS[messages.filter(({ role }) => role === "assistant").length];
  return step ? { tool: "Bash", input: { command: `echo ${step} >>${file}` } } : { text: "All three are written." };
}
