# shellcheck shell=sh disable=SC3028,SC3040
# COMMAND HAS_STDIN SHLVL, with the shell as $0. The agent's pipes belong to root, so no other user can
# open them again as /dev/stderr. This puts the user's own between, and then becomes the command.
# This shell must not count as a level. bash sees to that itself.
if [ -n "${BASH_VERSINFO-}" ]; then set +o posix; elif [ "${SHLVL-}" != "$3" ]; then SHLVL=$((SHLVL - 1)); fi
[ ! -w /proc/self/fd/1 ] || exec "$0" -c "$1"

. ./lib/pipe.sh
if open_pipe 3 8 && open_pipe 4 6 && open_pipe 5 7 && (
  PATH=/usr/bin:/bin:$PATH
  trap '' HUP TERM USR1 USR2 ALRM
  command -v cat >/dev/null || exit
  [ -z "$2" ] || cat >&8
  exec 6>&- 7>&- 8>&-
  # Out of the command's group, where `kill -9 0` would take what they have yet to pass on.
  copy=$(cat ./copy.sh)
  if command -v setsid >/dev/null; then BASH_ENV='' exec setsid "$0" -c "$copy"; else eval "$copy"; fi
); then exec <&3 >&6 2>&7; fi
exec "$0" -c "$1" 3<&- 4<&- 5<&- 6>&- 7>&- 8>&-
