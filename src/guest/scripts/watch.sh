# shellcheck shell=sh disable=SC2046
# DIR PROC HOLD_CS INTERVAL_S [BYTES]
# Answers when the run is over, its log is no longer BYTES long, or the hold has passed.
. ./lib/common.sh
measure() { size=$5; }
clock
limit=$((now + $3)) size=0
while :; do
  # The state is read first, so that the size beside a final state covers all of the output.
  state "$1" "$2"
  if [ -n "$5" ]; then
    if [ -h "$1/out" ] || { [ -e "$1/out" ] && [ ! -f "$1/out" ]; }; then size=irregular
    elif [ -f "$1/out" ]; then measure $(unset BLOCK_SIZE LS_BLOCK_SIZE; ls -dn -- "$1/out"); fi
    [ "$size" = "$5" ] || break
  fi
  clock
  if [ "$status" != RUNNING ] || [ "$now" -ge $limit ]; then break; fi
  nap "$4"
done
printf '%s\n' "${size:-0} ${pid:--} $why $status"
# These tell the run from a later one that has its session id and its pid.
for file in start boot; do get "$1/$file"; printf '%s\n' "$value"; done
get "$1/relay"
case $value in *" partial"*) echo partial; esac
