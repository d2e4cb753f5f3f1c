# shellcheck shell=sh disable=SC2015
# HAS_TTY PROGRAM [ARGUMENT...]. Prints its pid, or why it cannot, and then becomes the program. With no
# terminal, the program's streams are new pipes, to each of which a pump attaches and sends a line.
. ./lib/pipe.sh
(
  set +euC -f
  verdict=ENOENT
  try() { [ -f "$1" ] && [ -x "$1" ] && exit 0; [ ! -e "$1" ] || verdict=EACCES; }
  case $2 in
    */*) try "$2" ;;
    *) IFS=: folders=$PATH:; for folder in $folders; do try "${folder:-.}/$2"; done ;;
  esac
  echo $verdict
  exit 1
) || exit
if [ -n "$1" ]; then shift; echo $$; exec "$@"; fi
shift
open_pipe 3 8 && open_pipe 4 6 && open_pipe 5 7 && exec 8>&- && echo $$ && read -r _ && read -r _ && read -r _ || exit
exec "$@" <&3 >&6 2>&7 3<&- 4<&- 5<&- 6>&- 7>&-
