import { getSystemErrorMap } from "node:util";

/** Node's number and words for an error's name, such as `ENOENT`. */
export function errnoOf(name: string | undefined): { errno: number; text: string } | undefined {
  const found = [...getSystemErrorMap()].find(([, [each]]) => each === name);
  return found && { errno: found[0], text: found[1][1] };
}
