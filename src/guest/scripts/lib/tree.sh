# shellcheck shell=sh disable=SC2034,SC2154
# Finds the processes of one command, by the script's own `writes_output` and `is_spared`.
# A command may have a tag: its soft limit on real-time CPU, which is far too large to have an
# effect, and which a process keeps whatever becomes of its session, its streams and its parent.
. ./lib/common.sh
known=' '

# The number of a group or session is the command's only while a process of the command keeps it from
# being reused: the wrapper's child, one that is in the tree already, or one older than the command's end.
is_in_session() {
  [ "$group" = "$leader" ] || [ "$session" = "$leader" ] || return
  [ "$pinned" = "$leader" ] || [ "$ticks" -le "$ended" ]
}

# PID. Adds the process to $tree if it is the command's, and to $strays too if it has left its group.
consider() {
  case $tree in *" $1 "*) return; esac
  inspect "$proc/$1" && [ "$mode" != Z ] && [ "$1" != "$wrapper" ] || return
  case $known in *" $1:$ticks "*) is_new= ;; *)
    is_new=1
    case $tagged in *"/$1/limits"*) ;; *)
      case "$tree$wrapper " in *" $parent "*) ;; *) is_in_session || writes_output "$1" || return ;; esac
    esac
  esac
  is_spared "$1" && return
  [ -z "$is_new" ] || known="$known$1:$ticks "
  [ "$group" = "$leader" ] || [ "$session" = "$leader" ] && pinned=$leader
  [ "$group" = "$leader" ] || strays="$strays$1 "
  tree="$tree$1 " parents="$parents|$1" grew=1
}

# Lists the processes in $tree, and fails if there are none.
scan() {
  tree=' ' strays='' parents=$wrapper grew=1 tagged='' is_first=1
  [ -z "$tag" ] || tagged=$(grep -lsF " $tag " "$proc"/[0-9]*/limits)
  while [ -n "$grew" ]; do
    grew=
    # A shell reads a byte at a time, so grep picks out the processes that are worth reading.
    kin=$(grep -lsE "[)] . (($parents) |[0-9]+ ([0-9]+ )?$leader )" "$proc"/[0-9]*/stat)
    has_grep=$(($? < 126))
    if [ -n "$is_first" ] || [ $has_grep = 0 ]; then
      for process in "$proc"/[0-9]*; do
        process=${process##*/}
        case $has_grep$known in 0* | *" $process:"*) ;; *) writes_output "$process" || continue ;; esac
        consider "$process"
      done
    fi
    for process in ${is_first:+$tagged} $kin; do
      process=${process%/*}
      consider "${process##*/}"
    done
    is_first=
  done
  [ "$tree" != ' ' ]
} 2>/dev/null
