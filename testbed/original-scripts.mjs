// Scripts that write and read the run-directory format as @agent-relay/sandbox 0.1.3 does, with that
// version's weaknesses: files written in place, no new session, nothing synced.

const TICKS = `
ticks() {
  line=$(cat "$1/stat" 2>/dev/null)
  case $line in *") "*) set -- \${line##*") "}; printf %s "\${20}" ;; esac
}`;

/** Arguments: command, run directory, state folder, shell, procfs root. */
export const ORIGINAL_ADMIT = `${TICKS}
mkdir -p "$3" 2>/dev/null
if mkdir "$2" 2>/dev/null; then
  printf %s "$1" >"$2/cmd"
  cat "$5/sys/kernel/random/boot_id" >"$2/boot" 2>/dev/null
  trap '' HUP
  "$4" -c '"$3" -c "$1" </dev/null >"$2/out" 2>&1; printf %s $? >"$2/exit"' msb-run "$1" "$2" "$4" >/dev/null 2>&1 &
  printf %s $! >"$2/pid"
  started=$(ticks "$5/$!")
  [ -z "$started" ] || printf %s "$started" >"$2/start"
  echo "ADMITTED $!"
elif [ "$(cat "$2/cmd" 2>/dev/null; echo .)" = "$1." ] && [ -s "$2/pid" ]; then
  echo "CLAIMED $(cat "$2/pid")"
else
  echo CONFLICT
fi`;

/** Arguments: run directory, procfs root. */
export const ORIGINAL_STATUS = `${TICKS}
value() { cat "$1" 2>/dev/null; }
answer() { echo "$1"; exit 0; }
[ -f "$1/exit" ] && answer "EXIT $(value "$1/exit")"
[ -d "$1" ] || answer MISSING
was=$(value "$1/boot") now=$(value "$2/sys/kernel/random/boot_id")
[ -n "$was" ] && [ -n "$now" ] && [ "$was" != "$now" ] && answer 'LOST sandbox-restarted'
pid=$(value "$1/pid")
[ -n "$pid" ] || answer RUNNING
if kill -0 "$pid" 2>/dev/null; then
  was=$(value "$1/start") now=$(ticks "$2/$pid")
  [ -n "$was" ] || answer RUNNING
  [ -n "$now" ] || answer 'UNKNOWN starttime-unreadable'
  [ "$was" = "$now" ] && answer RUNNING
  answer 'LOST pid-reused'
fi
[ -f "$1/exit" ] && answer "EXIT $(value "$1/exit")"
answer 'LOST process-gone'`;

/** Arguments: log file, number of bytes. */
export const ORIGINAL_LOG = `
if [ -L "$1" ]; then exit 1; elif [ -f "$1" ]; then tail -c "$2" "$1"; elif [ -e "$1" ]; then exit 1; fi`;
