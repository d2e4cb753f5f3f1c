# shellcheck shell=sh disable=SC2086,SC2317
# PROC TAG GRACE_CS. Kills the processes that have this tag, and their descendants, if they outlast the grace.
. ./lib/tree.sh
proc=$1 tag=$2 wrapper=none leader=none tries=0
writes_output() { false; }
is_spared() { false; }
clock
limit=$((now + $3))
while [ "$now" -lt $limit ]; do scan || exit 0; nap .05; clock; done
while [ $((tries += 1)) -le 200 ] && scan; do
  kill -KILL $tree 2>/dev/null
  [ $tries = 1 ] || nap .05
done
