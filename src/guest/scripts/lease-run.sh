# shellcheck shell=sh
# RUN_DIR PROC. Says whether the run that a lease is tied to lives, or how long ago it ended. It only reads.
. ./lib/common.sh
state "$1" "$2"
clock
case $status in
  MISSING) echo "OVER 999999999999" ;;
  RUNNING | UNKNOWN*) echo LIVE ;;
  # An end whose time is not on this boot's clock counts from now.
  *)
    restarted "$1" "$2" || ! get "$1/ended" && value=$now
    case $value in 0* | *[!0-9]*) value=$now; esac
    echo "OVER $((now > value ? now - value : 0))" ;;
esac
