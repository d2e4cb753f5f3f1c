// What the command prints. A guest or a label chooses much of it, and must not steer the terminal.

const ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
/** With the marks that reorder or hide text. */
const CONTROL = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

const asUnits = (character: string): string => character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const escaped = (text: string): string => text.replace(CONTROL, (character) => ESCAPES[character] ?? asUnits(character));

/** Undoes the escapes that a table can print, but for NUL's, which no input may hold. A table leaves a backslash as it is, so the text may also mean itself. */
export function unescaped(text: string): string {
  const plain = text.replace(/\\(?:[nrt]|u(?!0000)[\da-f]{4})/g, (escape) => JSON.parse(`"${escape}"`) as string);
  return escaped(withVisibleEnds(plain)) === text ? plain : text;
}

/** A table's padding would hide a space at either end, and a copy of the cell would lack it. */
export const withVisibleEnds = (text: string): string => text.replace(/^\s|\s$/g, asUnits);

export function printJson(value: unknown): void {
  console.log(JSON.stringify(value).replace(CONTROL, asUnits));
}

export function printTable(head: string[], rows: string[][]): void {
  const lines = [head, ...rows].map((cells) => cells.map(escaped));
  const widths = head.map((_, column) => lines.reduce((widest, cells) => Math.max(widest, cells[column]?.length ?? 0), 0));
  for (const cells of lines) console.log(cells.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  ").trimEnd());
}

export function complain(message: string): void {
  console.error(`relay-sandbox: ${message.split("\n").map(escaped).join("\n  ")}`);
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** In its two largest units. */
export function duration(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  const [days, hours, minutes] = [Math.floor(seconds / 86_400), Math.floor(seconds / 3600) % 24, Math.floor(seconds / 60) % 60];
  if (days > 0) return `${days}d${hours}h`;
  if (hours > 0) return `${hours}h${minutes}m`;
  return minutes > 0 ? `${minutes}m${seconds % 60}s` : `${seconds}s`;
}
