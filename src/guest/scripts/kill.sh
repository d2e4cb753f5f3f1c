# shellcheck shell=sh disable=SC2086,SC2154,SC3013
# DIR PROC REASON GRACE_CS [DELAY_CS]
dir=$1 proc=$2 known=' '
if [ -n "$5" ]; then
  # The deadline of a run. Its wrapper calls it off with USR2.
  trap '[ "/proc/$!/fd/9" -ef "$dir/stop" ] && kill -9 $!; exit' USR2
  clock
  limit=$((now + $5))
  while clock; left=$((limit - now)); [ $left -gt 0 ]; do
    if [ $left -gt 100 ]; then sleep $((left > 360000 ? 3600 : left / 100)) & else sleep .05 & fi
    wait $!
  done
  trap '' USR2
  [ /proc/$$/fd/9 -ef "$dir/stop" ] || exit
fi

# Adds a process to $tree if it is the run's. The wrapper's helpers hold `stop` on descriptor 9.
consider() {
  case $tree in *" $1 "*) return; esac
  inspect "$proc/$1" && [ "$mode" != Z ] && [ "$1" != "$wrapper" ] || return
  case $known in *" $1:$ticks "*) ;; *)
    case "$tree$wrapper " in *" $parent "*) ;; *)
      [ "$group" = "$pinned" ] || [ "$session" = "$pinned" ] ||
        [ "$proc/$1/fd/1" -ef "$dir/out" ] || [ "$proc/$1/fd/2" -ef "$dir/out" ] || return
    esac
    [ "$proc/$1/fd/9" -ef "$dir/stop" ] && return
    known="$known$1:$ticks "
  esac
  [ "$group" = "$leader" ] && pinned=$leader
  tree="$tree$1 " grew=1
}
# Lists the run's processes in $tree, and fails if there are none.
survey() {
  tree=' '
  if get "$cgroup/cgroup.events" && [ "$value" = 'populated 1' ]; then
    while read -r process; do tree="$tree$process "; done <"$cgroup/cgroup.procs"
    return 0
  fi
  # A group's number is the run's only while a process of the run keeps it from being reused.
  wrapper=none pinned=none grew=1
  probe "$dir" "$proc"
  if [ "$status" = RUNNING ] && [ -n "$pid" ]; then
    wrapper=$pid pinned=$leader
    # Still in admission: the wrapper will see the request and not start the command.
    [ -f "$dir/end" ] && [ -e "$proc/$pid/fd/0" ] && [ ! "$proc/$pid/fd/9" -ef "$dir/stop" ] && return 1
  fi
  while [ -n "$grew" ]; do
    grew=
    for process in "$proc"/[0-9]*; do consider "${process##*/}"; done
  done
  [ "$tree" != ' ' ]
} 2>/dev/null

tries=0
while state "$dir" "$proc"; [ "$status$pid" = RUNNING ]; do
  [ $((tries += 1)) -gt 100 ] && status='UNKNOWN not-admitted' && break
  nap .1
done
case $status in MISSING | UNKNOWN*) echo "$status"; exit ;; EXIT*) [ -z "$5" ] || exit ;; esac
# From here on, a new run that takes the session id is out of reach.
cd -- "$dir" || { echo MISSING; exit; }
dir=.
restarted "$dir" "$proc" && { echo GONE; exit; }
get "$dir/start"
cgroup=${proc%/proc}/sys/fs/cgroup/msb-run-$pid-$value
get "$dir/group"
leader=${value:-none} asked=
if [ "$status" = RUNNING ] && ! get "$dir/stop"; then
  umask 077
  echo "$3 $$" 1<>"$dir/stop" && asked=1
fi
verdict=GONE
if survey; then
  kill -TERM $tree 2>/dev/null
  kill -CONT $tree 2>/dev/null
  clock
  limit=$((now + $4)) tries=0
  while survey; do
    clock
    if [ "$now" -ge $limit ]; then
      [ $((tries += 1)) -gt 200 ] && { verdict=SURVIVED; break; }
      [ -f "$cgroup/cgroup.kill" ] && echo 1 >"$cgroup/cgroup.kill"
      kill -KILL $tree 2>/dev/null
    fi
    nap .05
  done
fi
[ -z "$asked" ] || echo "$3 0" 1<>"$dir/stop"
case $status in LOST*) [ ! -d "$cgroup" ] || rmdir "$cgroup" 2>/dev/null; esac
echo $verdict
