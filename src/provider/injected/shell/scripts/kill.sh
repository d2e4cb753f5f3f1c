# shellcheck shell=sh disable=SC2086,SC2317,SC3013
# DIR PROC REASON GRACE_CS [DELAY_CS]
. ./lib/pipe.sh
. ./lib/tree.sh
dir=$1 proc=$2
if [ -n "$5" ]; then
  # The deadline of a run. Its wrapper calls it off with USR2.
  trap '[ "/proc/$!/fd/9" -ef "$dir/stop" ] && kill -9 $!; exit' USR2
  clock
  limit=$((now + $5))
  while clock; left=$((limit - now)); [ $left -gt 0 ]; do
    if [ $left -ge 100 ]; then sleep $((left > 360000 ? 3600 : left / 100)) & else sleep .$((left / 10))$((left % 10)) & fi
    wait $!
  done
  # Fail point: overdue
  trap '' USR2
  [ /proc/$$/fd/9 -ef "$dir/stop" ] || exit
fi

writes_output() {
  [ "$proc/$1/fd/1" -ef "$output" ] || [ "$proc/$1/fd/2" -ef "$output" ]
}
# The wrapper's helpers hold `stop` on descriptor 9.
is_spared() { [ "$proc/$1/fd/9" -ef "$dir/stop" ]; }
# Lists the run's processes in $tree, and fails if there are none.
survey() {
  get "$dir/group"
  leader=${value:-none} wrapper=none pinned=none tree=' ' strays=
  if get "$cgroup/cgroup.events" && [ "$value" = 'populated 1' ]; then
    while read -r process; do
      # One that ends during the listing shows as 0, which to `kill` means this script's own group.
      [ "$process" != 0 ] || continue
      tree="$tree$process "
      inspect "$proc/$process" && [ "$group" = "$leader" ] || strays="$strays$process "
    done <"$cgroup/cgroup.procs"
    return 0
  fi
  get "$dir/ended"
  # The relay's pipe or, in a run of the original, the log itself.
  ended=${value:-0} output=$dir/out
  get "$dir/relay" && is_spared "${value##* }" && output=$proc/${value##* }/fd/4
  probe "$dir" "$proc"
  if [ "$status" = RUNNING ] && [ -n "$pid" ]; then
    wrapper=$pid pinned=$leader
    # Still in admission: the wrapper will see the request and not start the command.
    ! get "$dir/relay" && [ -f "$dir/end" ] && [ -e "$proc/$pid/fd/0" ] && [ ! "$proc/$pid/fd/9" -ef "$dir/stop" ] && return 1
  fi
  scan
} 2>/dev/null

# Whether the command's own process lives. The kernel's flag 4 marks one that is exiting.
is_live() { inspect "$proc/$command" && [ "$parent" = "$pid" ] && [ "$mode" != Z ] && [ $((flags & 4)) = 0 ]; }
# Stops the command's group before anything slower, and fails if the command has ended by itself,
# so that it is not recorded as killed. $held stays empty if the command has no group of its own yet.
hold() {
  [ ! -e "$dir/ended" ] || return
  get "$dir/group" && command=$value && inspect "$proc/$pid" && [ "$group" != "$command" ] || return 0
  is_live || return
  kill -STOP "-$command" 2>/dev/null || return 0
  is_live && held=-$command && return
  kill -CONT "-$command"
  return 1
} 2>/dev/null

tries=0
while state "$dir" "$proc"; [ "$status$pid" = RUNNING ]; do
  [ $((tries += 1)) -gt 100 ] && status='UNKNOWN not-admitted' && break
  nap .1
done
case $status in MISSING | UNKNOWN*) echo "$status"; exit ;; EXIT*) [ "$3" != timed-out ] || exit ;; esac
# From here on, a new run that takes the session id is out of reach.
cd -- "$dir" || { echo MISSING; exit; }
dir=.
restarted "$dir" "$proc" && { echo GONE; exit; }
get "$dir/start"
cgroup=${proc%/proc}/sys/fs/cgroup/msb-run-$pid-$value
asked='' held='' warned=''
if [ "$status" = RUNNING ] && ! get "$dir/stop"; then
  umask 077
  # The wrapper waits for the end of this pipe.
  open_pipe 3 6 2>/dev/null || exec 6>&-
  if hold; then echo "$3 $$" 1<>"$dir/stop" && asked=1; elif [ "$3" = timed-out ]; then exit; fi
fi
# Without a cgroup, a child that left the group can be traced only while its parent lives.
if [ -n "$held" ] && [ -d "$cgroup" ]; then
  kill -TERM $held 2>/dev/null
  kill -CONT $held 2>/dev/null
  warned=1
fi
verdict=GONE
# Fail point: noted
if survey; then
  # Nothing gets TERM twice.
  [ -z "$warned" ] || tree=$strays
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
