# shellcheck shell=sh
# RUN_DIR PROC. Says whether the run that a lease is tied to lives, or how long ago it ended. It only reads.
. ./lib/common.sh
state "$1" "$2"
clock
case $status in
  # It was removed, if it ever began, no later than its folder last changed.
  MISSING) value=$(($(date +%s) - $(date -r "${1%/*}/" +%s 2>/dev/null || echo 0) - 1)); echo "OVER $((value > 0 ? value * 100 : 0))" ;;
  RUNNING | UNKNOWN*) echo LIVE ;;
  # An end whose time is not on this boot's clock counts from now.
  *)
    restarted "$1" "$2" || ! get "$1/ended" && value=$now
    case $value in 0* | *[!0-9]*) value=$now; esac
    echo "OVER $((now > value ? now - value : 0))" ;;
esac
