# shellcheck shell=sh disable=SC2034,SC2154
# Follows common.sh. Finds the processes of one command, by the script's own `belongs` and `is_spared`.
# A command may have a tag: its soft limit on real-time CPU, which is far too large to have an
# effect, and which a process keeps whatever becomes of its session, its streams and its parent.
known=' '

# PID. Adds the process to $tree if it is the command's.
consider() {
  case $tree in *" $1 "*) return; esac
  inspect "$proc/$1" && [ "$mode" != Z ] && [ "$1" != "$wrapper" ] || return
  case $known in *" $1:$ticks "*) is_new= ;; *)
    is_new=1
    case $tagged in *"/$1/limits"*) ;; *)
      case "$tree$wrapper " in *" $parent "*) ;; *) belongs "$1" || return ;; esac
    esac
  esac
  is_spared "$1" && return
  [ -z "$is_new" ] || known="$known$1:$ticks "
  [ "$group" = "$leader" ] || [ "$session" = "$leader" ] && pinned=$leader
  tree="$tree$1 " grew=1
}

# Lists the processes in $tree, and fails if there are none.
scan() {
  tree=' ' grew=1 tagged=
  [ -z "$tag" ] || tagged=$(grep -ls "^Max realtime timeout  *$tag " "$proc"/[0-9]*/limits)
  while [ -n "$grew" ]; do
    grew=
    for process in "$proc"/[0-9]*; do consider "${process##*/}"; done
  done
  [ "$tree" != ' ' ]
} 2>/dev/null
