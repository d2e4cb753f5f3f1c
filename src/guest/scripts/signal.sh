# shellcheck shell=sh disable=SC2086,SC2317
# PROC TAG PID SIGNAL [TREE]. Signals a process, or its whole tree. First it prints the masks of the
# signals that the process blocks, ignores and catches. PID is `none` once the process has ended.
. ./lib/tree.sh
proc=$1 tag=$2 leader=$3 pinned=$3 wrapper=none tree="" others=""
writes_output() { false; }
is_spared() { false; }
[ -z "$5" ] || scan
for process in $tree; do [ $process = $leader ] || others="$others $process"; done
if inspect "$proc/$leader" && [ "$mode" != Z ]; then
  while read -r name mask; do case $name in SigBlk: | SigIgn: | SigCgt:) echo $mask ;; esac; done <"$proc/$leader/status"
else leader=""; fi
# The leader is stopped first and continued last, so that a shell does not see its jobs stop.
{
  if [ $4 = 18 ]; then kill -CONT $others $leader; else kill -$4 $leader $others; fi
  case $4 in 2 | 3 | 15) kill -CONT $others $leader ;; esac
} 2>/dev/null
exit 0
