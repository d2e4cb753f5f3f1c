# shellcheck shell=sh disable=SC3013
# DIR PROC
. ./lib/common.sh
case $1 in /*) dir=$1 ;; *) dir=$PWD/$1 ;; esac
cd -P "$dir" 2>/dev/null || { state "$dir" "$2"; echo "$status"; exit; }
real=$PWD
# The lock of a second remover can keep the first from deleting the record, so each does.
delete() { cd / && rm -rf "$real".gone* "$dir".gone* 2>/dev/null; }
# Fail point: unlocked
# Without the lock, a slow remover could take away the record that replaced the one it judged.
lock 2>/dev/null
state "$dir" "$2"
[ . -ef "$dir" ] || status=MISSING
case $status in EXIT* | LOST*) ;; *) unlock; delete; echo "$status"; exit ;; esac
get start
cgroups=${2%/proc}/sys/fs/cgroup
cgroup=$cgroups/msb-run-$pid-$value
[ ! -d "$cgroup" ] || restarted . "$2" || rmdir "$cgroup" 2>/dev/null
# The record goes in one step. On a full disk, the log may have to make room for the new name.
mv "$real" "$real.gone$$" 2>/dev/null || { rm -f out; mv "$real" "$real.gone$$"; } || exit
[ ! -h "$dir" ] || rm -f "$dir"
for stage in "$real".[0-9]*; do
  if [ "$stage" = "$real.$pid" ]; then rmdir "$stage"
  elif [ -d "$stage" ] && ! kill -0 "${stage##*.}"; then rm -rf "$stage"; rmdir "$cgroups/msb-run-${stage##*.}"-*; fi
done 2>/dev/null
delete
sync "${real%/*}/" 2>/dev/null || sync
echo REMOVED
