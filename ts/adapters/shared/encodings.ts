// Encodes text in any of `TextDecoder`'s encodings, which Node can only decode.

import { Buffer } from "node:buffer";
import { TextDecoder } from "node:util";

/** By encoding: the bytes of each character that takes one or two. */
const tables = new Map<string, Map<string, Buffer>>();

function tableOf(decoder: TextDecoder): Map<string, Buffer> {
  const table = new Map<string, Buffer>();
  const add = (...values: number[]): boolean => {
    const bytes = Buffer.from(values);
    const text = decoder.decode(bytes);
    const isCharacter = text.length === 1 && text !== "\ufffd";
    if (isCharacter && !table.has(text)) table.set(text, bytes);
    return isCharacter;
  };
  const bytes = [...Array(256).keys()];
  for (const first of bytes.filter((byte) => !add(byte))) bytes.forEach((second) => add(first, second));
  return table;
}

export function encode(text: string, label: string): Buffer {
  const decoder = new TextDecoder(label);
  const { encoding } = decoder;
  if (encoding === "utf-8") return Buffer.from(text);
  if (encoding === "utf-16le") return Buffer.from(text, "utf16le");
  if (encoding === "utf-16be") return Buffer.from(text, "utf16le").swap16();
  const table = tables.get(encoding) ?? tableOf(decoder);
  tables.set(encoding, table);
  const bytesOf = (character: string): Buffer => {
    const bytes = table.get(character);
    if (!bytes) throw new RangeError(`The text has ${JSON.stringify(character)}, which cannot be written in ${encoding}`);
    return bytes;
  };
  return Buffer.concat(Array.from(text, bytesOf));
}
