// Calls and processes share one listener on a signal, since Node prints a warning past ten.

interface Interruptible {
  interrupt(reason: unknown): void;
}

const watched = new WeakMap<AbortSignal, { calls: Set<Interruptible>; onAbort(): void }>();

export function watchSignal(signal: AbortSignal, call: Interruptible): void {
  let watch = watched.get(signal);
  if (!watch) {
    const calls = new Set<Interruptible>();
    watch = { calls, onAbort: () => calls.forEach((each) => each.interrupt(signal.reason)) };
    watched.set(signal, watch);
    signal.addEventListener("abort", watch.onAbort);
  }
  watch.calls.add(call);
}

export function unwatchSignal(signal: AbortSignal, call: Interruptible): void {
  const watch = watched.get(signal);
  if (watch?.calls.delete(call) && watch.calls.size === 0) {
    signal.removeEventListener("abort", watch.onAbort);
    watched.delete(signal);
  }
}
