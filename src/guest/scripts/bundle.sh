# shellcheck shell=sh disable=SC2059,SC3067,SC2094
# Writes files in order, up to the first that it cannot write just as the agent would, and says
# how many it wrote. It runs as their owner. Each file is four lines of stdin: what may be done for
# it, its mode or `-`, its path, and its content as a printf format. A last line shows that none
# was cut short.

set -f
IFS='
'
usual=$(umask)
# shellcheck disable=SC2046 # Split into lines, at one go: `read` takes a system call for each byte.
set -- $(PATH=/usr/bin:/bin cat)
# shellcheck disable=SC2123 # A printf that is a program would show the content to every user.
PATH=/dev/null
written=0
while [ $# -gt 4 ]; do
  is_new=
  if [ -e "$3" ]; then
    # A device, a pipe or a file of /proc, which has no size, depends on who opens it.
    [ -f "$3" ] || break
    [ -s "$3" ] || [ "$4" = %s ] || break
    case $1$2 in *chown* | *[0-7]) { [ -O "$3" ] && [ -G "$3" ]; } || break ;; esac
  else
    is_new=1
    case $1 in mkdir*) [ -d "${3%/*}" ] || PATH=/usr/bin:/bin mkdir -p "${3%/*}" || break ;; esac
  fi
  case $is_new$2 in
    *-) printf "$4" >"$3" ;;
    # A new file that is no program gets its mode with no process started.
    10[0246][0246][0246])
      umask "$((7 - ($2 >> 6)))$((7 - ($2 >> 3 & 7)))$((7 - ($2 & 7)))"
      printf "$4" >"$3" && umask "$usual" ;;
    *) umask 077 && { PATH=/usr/bin:/bin chmod "$2" "$3" && printf "$4"; } >"$3" && umask "$usual" ;;
  esac || break
  written=$((written + 1))
  shift 4
done
echo "
written $written"
