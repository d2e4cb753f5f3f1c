# shellcheck shell=sh
# DIR PROC HOLD_CS INTERVAL_S [BYTES LOG]
# Answers when the run is over, its log is no longer BYTES long, or the hold has passed.
. ./lib/observe.sh
clock
limit=$((now + $3)) log=${5:+${6:-out}}
while :; do
  observe "$1" "$2" "$log"
  clock
  if [ "$status" != RUNNING ] || [ "$size" != "${5:-0}" ] || [ "$now" -ge $limit ]; then break; fi
  nap "$4"
done
describe "$1" "$log" '
'
printf '%s\n' "$seen"
