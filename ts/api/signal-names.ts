// A guest's signals have Linux's numbers, whatever the host's are.

const NAMES = (
  "0 HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM " +
  "STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
).split(" ").map((name) => `SIG${name}` as NodeJS.Signals);

/** Node has no names for the real-time signals, so one of those is `SIG` and its number. */
export const signalName = (number: number): NodeJS.Signals => NAMES[number] ?? (`SIG${number}` as NodeJS.Signals);

export function signalNumber(signal: NodeJS.Signals | number): number {
  const number = typeof signal === "number" ? signal : NAMES.indexOf(String(signal).toUpperCase() as NodeJS.Signals);
  if (NAMES[number] === undefined) {
    throw Object.assign(new TypeError(`Unknown signal: ${String(signal)}`), { code: "ERR_UNKNOWN_SIGNAL" });
  }
  return number;
}
