# shellcheck shell=sh disable=SC2034,SC2086
# DIR PROC. Builtins only. With more arguments, it is the library of the script appended to it.
set +efuC
unset IFS CDPATH
PATH=/usr/bin:/bin:$PATH
get() { v=; [ -f "$1" ] && read -r v 2>/dev/null <"$1"; [ -n "$v" ]; }
inspect() {
  l='' v='' ticks=''
  while read -r v || [ -n "$v" ]; do l="$l $v" v=; done <"$1/stat"
  case $l in *") "*) set -- ${l##*") "}; mode=$1 parent=$2 group=$3 session=$4 ticks=${20}; esac
  [ -n "$ticks" ]
} 2>/dev/null
restarted() { get "$1/boot" && b=$v && get "$2/sys/kernel/random/boot_id" && [ "$b" != "$v" ]; }
probe() {
  get "$1/pid"
  pid=$v s='LOST sandbox-restarted'
  restarted "$@" && return
  s=RUNNING
  [ -n "$pid" ] || return
  s='LOST process-gone'
  case $pid in 0* | *[!0-9]*) return; esac
  inspect "$2/$pid"
  kill -0 "$pid" 2>/dev/null || return
  case ${ticks:+$mode} in Z | X) return; esac
  s=RUNNING
  get "$1/start" || return
  case $ticks in "$v") ;; '') s='UNKNOWN starttime-unreadable' ;; *) s='LOST pid-reused' ;; esac
}
unclaimed() {
  for n in "$1".[0-9]*/"${1##*/}"; do
    [ -s "$n/pid" ] || continue
    probe "$n" "$2"
    pid=
    case $s in LOST*) ;; *) s=RUNNING; return ;; esac
  done
  [ "$s" = RUNNING ] && [ -n "$(find "$1/" -prune -mmin +1 2>/dev/null)" ] && s='LOST process-gone'
}
exited() {
  get "$1/exit" || return
  s="EXIT $v"
  if get "$1/end"; then why=${v#* }
  elif get "$1/stop"; then why=${v% *}; [ "$s" = 'EXIT 0' ] && s='EXIT 143'; fi
  get "$1/pid"
  pid=$v
}
state() {
  why=exited pid='' s=MISSING
  exited "$1" && return
  [ -d "$1" ] || return
  s='UNKNOWN not-permitted'
  [ -x "$1" ] && probe "$@"
  if [ "$s$pid" = RUNNING ]; then unclaimed "$@"; [ -s "$1/pid" ] && probe "$@"; fi
  exited "$1" && return
  case $s in LOST*)
    if get "$1/end"; then s="EXIT ${v% *}" why=${v#* }
    elif [ -f "$1/exit" ]; then s='EXIT unreadable'; fi
  esac
  [ -d "$1" ] || s=MISSING
}
[ $# -gt 2 ] || { state "$@"; printf '%s\n' "$s"; }
