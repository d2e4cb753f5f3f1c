# shellcheck shell=sh disable=SC3028,SC3040
# READ_FD WRITE_FD. Opens both ends of a new pipe. A here-document is one, and needs no mkfifo and
# no disk, except in an older bash. Another process reaches the pipe through /proc.
open_pipe() {
  if [ -n "${BASH_VERSINFO-}" ]; then
    set +o posix
    eval "command exec $1< <(echo)"
  else
    eval "command exec $1<<END

END
"
  fi
  [ -p "/proc/self/fd/$1" ] && eval "read -r MSB_RUN_REST <&$1 && command exec $2>|/proc/self/fd/$1"
}
