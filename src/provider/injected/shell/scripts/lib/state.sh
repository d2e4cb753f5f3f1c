# shellcheck shell=sh disable=SC2034,SC2086
# Reads a run's state. Builtins only.
set +efuC
unset IFS CDPATH
PATH=/usr/bin:/bin:$PATH

# FILE. Puts its first line in $value, and fails if that is empty.
get() { value=; [ -f "$1" ] && read -r value 2>/dev/null <"$1"; [ -n "$value" ]; }

# PROCESS_DIR. A process's name may hold newlines and ") ", so its fields follow the last of those.
inspect() {
  stat='' value='' ticks=''
  while read -r value || [ -n "$value" ]; do stat="$stat $value" value=; done <"$1/stat"
  case $stat in *") "*) set -- ${stat##*") "}; mode=$1 parent=$2 group=$3 session=$4 flags=$7 ticks=${20}; esac
  [ -n "$ticks" ]
} 2>/dev/null

# The rest take DIR PROC, and set $status, $pid and $why.
restarted() {
  get "$1/boot" && recorded=$value && get "$2/sys/kernel/random/boot_id" && [ "$recorded" != "$value" ]
}

probe() {
  get "$1/pid"
  pid=$value status='LOST sandbox-restarted'
  restarted "$@" && return
  status=RUNNING
  [ -n "$pid" ] || return
  status='LOST process-gone'
  case $pid in 0* | *[!0-9]*) return; esac
  # Fail point: uninspected
  inspect "$2/$pid"
  # Fail point: inspected
  kill -0 "$pid" 2>/dev/null || return
  case ${ticks:+$mode} in Z | X) return; esac
  status=RUNNING
  get "$1/start" || return
  case $ticks in "$value") ;; '') status='UNKNOWN starttime-unreadable' ;; *) status='LOST pid-reused' ;; esac
}

# A claim with no pid lives while a wrapper is drafting it or, if the original made it, for a minute.
unclaimed() {
  for draft in "$1".[0-9]*/"${1##*/}"; do
    [ -s "$draft/pid" ] || continue
    probe "$draft" "$2"
    pid=
    case $status in LOST*) ;; *) status=RUNNING; return ;; esac
  done
  [ "$status" = RUNNING ] && [ -n "$(find "$1/" -prune -mmin +1 2>/dev/null)" ] && status='LOST process-gone'
}

exited() {
  get "$1/exit" || return
  status="EXIT $value"
  if get "$1/end"; then why=${value#* }
  elif get "$1/stop"; then why=${value% *}; [ "$status" = 'EXIT 0' ] && status='EXIT 143'; fi
  get "$1/pid"
  pid=$value
}

state() {
  why=exited pid='' status=MISSING
  exited "$1" && return
  [ -d "$1" ] || return
  status='UNKNOWN not-permitted'
  [ -x "$1" ] && probe "$@"
  if [ "$status$pid" = RUNNING ]; then unclaimed "$@"; [ -s "$1/pid" ] && probe "$@"; fi
  # The run may have ended, or been removed, during the probe.
  exited "$1" && return
  case $status in LOST*)
    if get "$1/end"; then status="EXIT ${value% *}" why=${value#* }
    elif [ -f "$1/exit" ]; then status='EXIT unreadable'; fi
  esac
  [ -d "$1" ] || status=MISSING
}
