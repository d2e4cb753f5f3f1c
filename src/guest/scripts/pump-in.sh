# shellcheck shell=sh disable=SC3013,SC3028
# PID [SCRIPT]. Passes frames on to a process's stdin: a length on a line, and then that many bytes.
# It prints an empty line once it is ready, and for each frame. A length of 0 is the end.
# Given its own text, it writes to the process's terminal, whose master the agent lets it inherit.
PATH=/usr/bin:/bin:$PATH
if [ -z "$2" ]; then
  exec 3>"/proc/$1/fd/3"
  echo >"/proc/$1/fd/0"
else
  master=""
  for info in "/proc/$$/fdinfo/"*; do
    [ -f "$info" ] || continue
    while read -r name index; do
      [ "$name" = tty-index: ] && [ "/dev/pts/$index" -ef "/proc/$1/fd/0" ] && master=${info##*/}
    done <"$info"
  done 2>/dev/null
  [ -n "$master" ] || exit 69
  # dash cannot name a descriptor above 9.
  if ! (eval "exec 3>&$master") 2>/dev/null; then
    [ -z "${BASH_VERSINFO-}" ] && command -v bash >/dev/null || exit 69
    exec bash -c "$2" "$0" "$@"
  fi
  eval "exec 3>&$master"
fi
echo
# dd takes a whole frame before it writes, so a slow reader never leaves the agent waiting.
while read -r bytes && [ "$bytes" != 0 ]; do
  dd bs="$bytes" count=1 iflag=fullblock >&3 2>/dev/null || exit
  echo
done
