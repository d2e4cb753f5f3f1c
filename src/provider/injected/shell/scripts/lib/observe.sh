# shellcheck shell=sh disable=SC2046
. ./lib/common.sh
measure() { size=$5; }
# LOG. Names in $relay the file in which that log's relay reports.
relay_of() { if [ "$1" = err ]; then relay="err-relay"; else relay=relay; fi; }

# DIR PROC [LOG]. Reads the state, and then measures the log, so that the size beside a final state
# covers all of the output.
observe() {
  state "$1" "$2"
  size=0
  [ -n "$3" ] || return 0
  if [ -h "$1/$3" ] || { [ -e "$1/$3" ] && [ ! -f "$1/$3" ]; }; then size=irregular
  elif [ -f "$1/$3" ]; then measure $(unset BLOCK_SIZE LS_BLOCK_SIZE; ls -dn -- "$1/$3")
  elif [ "$3" = err ]; then size=absent; fi
}

# DIR LOG SEPARATOR. Puts what `observe` saw in $seen. `start` and `boot` tell the run from a later
# one that has its session id and its pid.
describe() {
  seen="${size:-0} ${pid:--} $why $status"
  for file in start boot; do get "$1/$file"; seen=$seen$3$value; done
  relay_of "$2"
  get "$1/$relay"
  case $value in *" partial"*) seen=$seen$3partial; esac
}
