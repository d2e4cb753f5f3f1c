# shellcheck shell=sh disable=SC2015,SC2086
# DIR PROC STATE_DIR [mark]. Kills every process that was started after the mark, but for the descendants
# of those from before it: they belong to the set-up, or to the kernel. Later runs lose their records.
. ./lib/common.sh
proc=$2
if [ -n "$4" ]; then
  clock
  echo "$now" >"$1/set-up" || exit
  # So that no later process starts in the same tick.
  mark=$now
  while [ "$now" -le "$mark" ]; do nap .01; clock; done
  echo CLEAN
  exit
fi
get "$1/set-up" || { echo "$1/set-up is missing" >&2; exit 1; }
mark=$value
# A helper of ours is nobody's, and what it has started is judged as if the agent had.
is_helper() {
  # shellcheck disable=SC3013,SC3067
  for helper in /dev/.msb-helper-*; do [ -O "$proc/$1" ] && [ "$proc/$1/exe" -ef "$helper" ] && return; done
  return 1
}
is_spared() {
  is_helper "$1" && return
  while [ "$1" != 1 ] && [ "$1" != "$PPID" ] && ! is_helper "$1" && inspect "$proc/$1"; do
    [ "$1" = $$ ] || [ "$ticks" -le "$mark" ] && return
    set -- "$parent"
  done
  return 1
}
note_last_pid() { read -r value value value value last <"$proc/loadavg" || exit; }
consider() {
  [ "$1" != 1 ] && [ "$1" != "$PPID" ] && inspect "$proc/$1" || return
  # A process whose first thread has ended shows as a zombie while its others run.
  [ "$mode" != Z ] || { set -- "$1" "$proc/$1"/task/*; [ $# -gt 2 ]; } || return
  [ "$ticks" -gt "$mark" ] || return
  set -- "$1" "$group"
  is_spared "$1" && return
  # With its group, since that also takes a child that it is just making.
  [ "$2" -le 1 ] || is_spared "$2" || kill -KILL "-$2"
  kill -KILL "$1"
  found=1
} 2>/dev/null
# A process can hand over to a child between two looks, so the pids given out meanwhile are tried too.
sweep() {
  found='' rounds=0
  note_last_pid
  seen=$last
  for process in "$proc"/[0-9]*; do consider "${process##*/}"; done
  while note_last_pid; [ -z "$found" ] && [ "$last" -gt "$seen" ] && [ $((rounds += 1)) -le 50 ]; do
    while [ "$seen" -lt "$last" ]; do seen=$((seen + 1)); consider $seen; done
  done
  [ -z "$found" ] && [ "$last" = "$seen" ]
}
tries=0
until sweep; do
  [ $((tries += 1)) -le 200 ] || { echo "some processes outlived KILL" >&2; exit 1; }
  [ $tries = 1 ] || nap .05
done
# The next tenant may use the same session ids, and would adopt these.
for run in "$3"/* "$3"/.[0-9a-f]*; do
  [ -f "$run/cmd" ] && [ -f "$run/pid" ] && [ ! -h "$run" ] || continue
  get "$run/start" && [ "$value" -le "$mark" ] || rm -rf -- "$run" "$run".[0-9]* || exit
done
echo CLEAN
