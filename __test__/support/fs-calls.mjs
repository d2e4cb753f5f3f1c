// Seeded random file calls, and their outcomes in a form that can be compared between two folders.

import { isAbsolute, relative } from "node:path";
import { Random } from "../../soak/random.mjs";

/** Run by root in an empty folder. The calls work in its `work`, which is deep since links lead upwards. */
export const WORK = "1/2/3/4/work";
export const fixture = (uid) => `set -e; umask 022; mkdir -p ${WORK}; cd ${WORK}
  mkdir a a/b b; echo one >a/c; echo two >c; ln -s a Á; chown -h ${uid}:${uid} . a a/b b a/c c Á
  mkdir root sticky; echo secret >root/c; echo public >root/b; chmod 600 root/c; mkdir -m 700 root/a; echo secret >root/a/c
  chmod 1777 sticky; echo theirs >sticky/c`;

const NAMES = ["a", "a", "b", "b", "c", "c", "Á", "-n *\n: File exists"];
const MODES = [0o755, 0o755, 0o700, 0o644, 0o600, 0o500, 0o400, 0o300, 0o200, 0, 0o777];

export function sequence(seed, count) {
  const random = new Random(seed);
  const name = () => random.pick(NAMES);
  const plain = () => random.pick([name, name, name, () => `${name()}/${name()}`, () => `${name()}/${name()}`, () => `${random.pick(["root", "sticky", "root/a", "a/b"])}/${name()}`])();
  const odd = () => random.pick([`${plain()}/`, `${plain()}/.`, `${name()}/../${name()}`, `./${name()}//${name()}`, "n".repeat(256)]);
  const path = () => (random.below(8) ? plain() : odd());
  const flip = () => random.below(2) === 0;
  const text = () => random.word().slice(random.below(17));
  const kinds = [
    () => ["readFile", path(), random.pick(["utf8", "hex"])],
    () => ["writeFile", path(), text()],
    () => ["writeFile", path(), text(), { flag: random.pick(["w", "wx", "a", "ax", "r+"]), mode: random.pick(MODES) }],
    () => ["appendFile", path(), text()],
    () => ["readdir", random.pick([path(), "."]), { withFileTypes: flip() }],
    () => ["readdir", random.pick(["a", "b"]), { withFileTypes: true, recursive: true }],
    () => [random.pick(["stat", "lstat"]), random.below(20) ? path() : ""],
    () => ["access", path(), random.below(8)],
    () => ["mkdir", path()],
    () => ["mkdir", plain(), { recursive: flip(), mode: random.pick([0o777, 0o700, 0o1755]) }],
    () => ["rm", plain(), { recursive: flip(), force: flip() }],
    () => [random.pick(["rmdir", "unlink"]), path()],
    // Kernels differ in which comes first: a final slash after a file, or a folder above the other path.
    () => ["rename", ...[path(), path()].map((each) => each.replace(/\/$/, ""))],
    () => ["rename", ...[name(), name()].map((each) => (random.below(8) ? each : `${each}/`))],
    () => ["copyFile", path(), path(), random.below(2)],
    () => ["symlink", random.pick([plain(), name(), `../${name()}`]), path()],
    () => [random.pick(["readlink", "realpath"]), plain()],
    () => ["chmod", path(), random.pick(MODES)],
    () => ["utimes", path(), 1e9 + random.below(1000), 1e9 + random.below(1000)],
  ];
  return Array.from({ length: count }, () => random.pick(kinds)());
}

const typeOf = (entry) => ["File", "Directory", "SymbolicLink"].find((type) => entry[`is${type}`]());

function plainly(result, method, top) {
  if (Array.isArray(result)) return result.map((entry) => (entry.name ? `${entry.parentPath} ${entry.name} ${typeOf(entry)}` : entry)).sort();
  if (method === "realpath" || (method === "mkdir" && result)) return isAbsolute(result) ? relative(top, result) : result;
  if (!method.endsWith("stat")) return result;
  const { mode, uid, gid, size, mtime } = result;
  return { type: typeOf(result), mode, uid, gid, size: result.isDirectory() || size, mtime: mtime > 1.5e12 || +mtime };
}

/** `fs` starts relative paths at `top`. */
export async function play(fs, top, calls) {
  const outcomes = [];
  for (const [method, ...args] of calls) {
    // Node leaves these to chance: it empties a folder in parallel, and removes the target of a copy that fails late.
    const [source, target] = method === "copyFile" ? await Promise.all([args[0], args[1]].map((path) => fs.stat(path).catch(() => {}))) : [];
    if (source?.isDirectory() || (source && target && source.uid !== target.uid)) continue;
    // Node's `rm` takes EPERM to mean a folder, and then reports ENOTDIR.
    const failure = ({ code, syscall, path, dest }) => (method === "rm" ? { code: code.replace("EPERM", "ENOTDIR") } : { code, syscall, path: syscall === "read" || (args[1]?.recursive ?? path), dest });
    const outcome = await fs[method](...args).then((result) => plainly(result, method, top), failure);
    outcomes.push(`${JSON.stringify([method, ...args])} ${JSON.stringify(outcome)}`);
    if (method === "rm" && args[1].recursive && outcome?.code === "EACCES") break;
  }
  return outcomes;
}
