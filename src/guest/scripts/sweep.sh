# shellcheck shell=sh disable=SC2086,SC2317
# PROC TAG. Kills the processes that have this tag, and their descendants.
. ./lib/tree.sh
proc=$1 tag=$2 wrapper=none leader=none tries=0
writes_output() { false; }
is_spared() { false; }
while [ $((tries += 1)) -le 200 ] && scan; do
  kill -KILL $tree 2>/dev/null
  [ $tries = 1 ] || nap .05
done
