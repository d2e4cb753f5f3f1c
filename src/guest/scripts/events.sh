# shellcheck shell=sh disable=SC2046,SC3013
# STATE_DIR PROC. Waits for any number of runs, and prints an empty line for each request that it takes.
#   ID NAME PID START [LOG BYTES]  Prints the id and the run's state once the run is over, is no longer
#                                  the one with that pid and start, or has a log that is not BYTES long.
#   ID                             Forgets a request, answered or not.
. ./lib/observe.sh
. ./lib/pipe.sh
folder=$1 proc=$2 tab='	'

# Opens on descriptor 3 a pipe that ends when there may be news: the wrapper's, or the log's relay's.
listen() {
  relay_of "$log"
  if [ -n "$log" ]; then get "$dir/$relay"; holder=${value##* } end=7; else get "$dir/pid"; holder=$value end=8; fi
  [ "/proc/$holder/fd/9" -ef "$dir/stop" ] && [ -p "/proc/$holder/fd/$end" ] && command exec 3<"/proc/$holder/fd/$end"
}
has_news() {
  observe "$dir" "$proc" "$log"
  get "$dir/start"
  [ "$status $size" != "RUNNING ${bytes:-0}" ] || { [ "$known" != - ] && [ "$known $start" != "$pid ${value:--}" ]; }
}
# A short answer travels with the news of it, which saves its reader a round trip. The line must stay
# short enough to be written in one piece.
dump_growth() {
  growth=""
  case $size in *[!0-9]*) return; esac
  [ "$size" -gt "${bytes:-0}" ] && [ $((size - bytes)) -le 1024 ] || return
  set -- $(od -An -v -tx1 -j "$bytes" -N $((size - bytes)) <"$dir/$log")
  growth="${tab}growth $*"
}
serve() {
  rounds=0
  until listen; can_block=$?; has_news; do
    # An older record has no such pipes, and is polled.
    if [ $((rounds += 1)) -gt 200 ]; then nap .5; elif [ $can_block != 0 ] || [ $rounds -gt 4 ]; then nap .05; fi
    [ $can_block = 0 ] || continue
    [ -z "$log" ] || kill -URG "$holder"
    read -r _ <&3
  done
  dump_growth
  describe "$dir" "$log" "$tab"
  printf '%s\n' "$id $seen$growth"
  # Its pid must not pass to another process before the request is forgotten.
  read -r _ <&4
}

open_pipe 4 5 || exit
while read -r id name known start log bytes; do
  if [ -n "$name" ]; then
    dir=$folder/$name
    serve 2>/dev/null 5>&- &
    eval "job_$id=$!"
  else
    eval "job=\$job_$id; unset job_$id"
    # shellcheck disable=SC2154
    { kill -KILL "$job"; wait "$job"; } 2>/dev/null
  fi
  echo
done
