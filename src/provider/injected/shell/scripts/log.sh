# shellcheck shell=sh
# FILE BYTES. It says on stderr if some of the output never reached the log, or the run has no record.
PATH=/usr/bin:/bin:$PATH
[ ! -h "$1" ] || exit 1
if [ -f "$1" ]; then
  [ -f "${1%/*}/relay" ] && IFS=' ' read -r _ log _ <"${1%/*}/relay" && [ "${log:-whole}" != whole ] && echo partial >&2
  exec tail -c "$2" -- "$1"
fi
[ ! -e "$1" ] || exit 1
if [ -d "${1%/*}" ]; then [ -x "${1%/*}" ]; else echo missing >&2; fi
