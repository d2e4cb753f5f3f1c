# shellcheck shell=sh disable=SC2034,SC2086,SC2154
# Finds the processes of one command, by the script's own `writes_output` and `is_spared`.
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
    case "$tree$wrapper " in *" $parent "*) ;; *) is_in_session || writes_output "$1" || return ;; esac
  esac
  is_spared "$1" && return
  [ -z "$is_new" ] || known="$known$1:$ticks "
  [ "$group" = "$leader" ] || [ "$session" = "$leader" ] && pinned=$leader
  [ "$group" = "$leader" ] || strays="$strays$1 "
  tree="$tree$1 " parents="$parents|$1" grew=1
}

# Lists the processes in $tree, and fails if there are none.
scan() {
  tree=' ' strays='' parents=$wrapper grew=1 is_first=1
  while [ -n "$grew" ]; do
    grew=
    # A shell reads a byte at a time, so grep picks out the processes that are worth reading.
    kin=$(cd "$proc" && grep -lsE "[)] . (($parents) |[0-9]+ ([0-9]+ )?$leader )" [0-9]*/stat)
    [ $? -lt 126 ] || kin=$(cd "$proc" && echo [0-9]*/stat)
    [ -z "$is_first" ] || for process in "$proc"/[0-9]*; do ! writes_output "${process##*/}" || consider "${process##*/}"; done
    for process in ${is_first:+$known} $kin; do consider "${process%%[:/]*}"; done
    is_first=''
  done
  [ "$tree" != ' ' ]
} 2>/dev/null
