// JavaScript values that Rust refers to by number: an injected SDK's objects, and what it throws.

interface Box {
  value: unknown;
  owner: Keeper;
}

/** Holds values strongly. A runtime has its own, so that its SDK's objects do not keep it alive. */
export type Keeper = Set<Box>;

/** For a thrown value, which may poison the gate and so outlive its runtime. */
export const SHARED_KEEPER: Keeper = new Set();

const boxes = new Map<number, WeakRef<Box>>();
let lastId = 0;

/** Ids cross to Rust as 32 bits, so in a long life they wrap, skipping those in use. */
export function nextId(last: number, inUse: Map<number, unknown>): number {
  let id = last;
  do id = (id + 1) >>> 0;
  while (inUse.has(id));
  return id;
}

export function keep(value: unknown, owner: Keeper): number {
  const box = { value, owner };
  owner.add(box);
  lastId = nextId(lastId, boxes);
  boxes.set(lastId, new WeakRef(box));
  return lastId;
}

export function keptValue(id: number): unknown {
  return boxes.get(id)?.deref()?.value;
}

export function release(id: number): void {
  const box = boxes.get(id)?.deref();
  box?.owner.delete(box);
  boxes.delete(id);
}
