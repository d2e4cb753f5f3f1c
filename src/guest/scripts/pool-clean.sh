# shellcheck shell=sh disable=SC2086
# DIR PROC [mark]. Kills every process that was started after the mark, but for the descendants of
# those from before it: they belong to the set-up, or to the kernel.
. ./lib/common.sh
proc=$2
if [ -n "$3" ]; then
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
is_spared() {
  while [ "$1" != 1 ] && [ "$1" != "$PPID" ] && inspect "$proc/$1"; do
    [ "$1" = $$ ] || [ "$ticks" -le "$mark" ] && return
    set -- "$parent"
  done
  return 1
}
tries=0
while [ $((tries += 1)) -le 200 ]; do
  found=''
  for process in "$proc"/[0-9]*; do
    process=${process##*/}
    [ "$process" != 1 ] && [ "$process" != "$PPID" ] && inspect "$proc/$process" || continue
    # A process whose first thread has ended shows as a zombie while its others run.
    [ "$mode" != Z ] || { set -- "$proc/$process"/task/*; [ $# -gt 1 ]; } || continue
    [ "$ticks" -le "$mark" ] || is_spared "$process" || found="$found $process"
  done
  [ -n "$found" ] || { echo CLEAN; exit; }
  kill -KILL $found 2>/dev/null
  [ $tries = 1 ] || nap .05
done
echo "some processes outlived KILL" >&2
exit 1
