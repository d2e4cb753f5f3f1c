# shellcheck shell=sh disable=SC3013
# PATH [DESCRIPTOR read|write CHUNK_BYTES INDEX]. Moves one chunk of a file that the agent has open, in
# gzip's format, unless the path has come to mean another file. With PATH alone, it finds that descriptor.
PATH=/usr/bin:/bin
unset GZIP
[ -f "$1" ] || exit
case $3 in
  read) exec <"$1" && [ /proc/self/fd/0 -ef "$2" ] && dd bs="$4" skip="$5" count=1 | gzip -1 ;;
  write) exec 1<>"$1" && [ /proc/self/fd/1 -ef "$2" ] && dd bs="$4" seek="$5" count=0 conv=notrunc </dev/null && exec gzip -dc ;;
  *) command -v gzip >/dev/null && for descriptor in /proc/"$PPID"/fd/*; do [ ! "$descriptor" -ef "$1" ] || echo "$descriptor"; done ;;
esac
