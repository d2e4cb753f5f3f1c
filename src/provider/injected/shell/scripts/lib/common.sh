# shellcheck shell=sh disable=SC2034
. ./lib/state.sh
# Times are hundredths of a second since boot, which no clock change moves.
clock() { read -r now value </proc/uptime || exit; now=$((${now%.*} * 100 + 1${now#*.} - 100)); }
nap() { sleep "$1" 2>/dev/null || sleep 1; }
# Locks the current folder until `unlock` or death. Each contender makes a flag, and enters once it
# sees no other live one. Of two that see each other, the higher pid steps back.
lock() {
  get /proc/sys/kernel/random/boot_id
  boot=$value
  inspect /proc/$$
  flag=.lock.$$.$ticks.$boot
  while true >"$flag"; do
    rival=
    for other in .lock.*; do
      [ "$other" = "$flag" ] && continue
      process=${other#.lock.}
      process=${process%%.*}
      if inspect "/proc/$process" && [ "$mode" != Z ] && [ "$other" = ".lock.$process.$ticks.$boot" ]; then
        rival=$process
        [ "$process" -lt $$ ] && break
      elif [ -e "$other" ]; then rm -f "$other"; fi
    done
    [ -n "$rival" ] || return 0
    if [ "$rival" -lt $$ ]; then
      unlock
      while [ -e "$other" ] && inspect "/proc/$rival" && [ "$mode" != Z ]; do nap .03; done
    else nap .01; fi
  done
  return 1
}
unlock() { rm -f "$flag"; }
