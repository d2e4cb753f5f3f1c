# shellcheck shell=sh
# Writes files in order, up to the first that it cannot write just as the agent would, and says
# how many it wrote. Each file is three lines of stdin: whether its folder may be made here, its
# path, and its content as a printf format. A last line shows that none was cut short.

set -f
IFS='
'
# shellcheck disable=SC2046 # Split into lines, at one go: `read` takes a system call for each byte.
set -- $(PATH=/usr/bin:/bin cat)
# shellcheck disable=SC2123 # A printf that is a program would show the content to every user.
PATH=/dev/null
written=0
while [ $# -gt 3 ]; do
  if [ -e "$2" ]; then
    # A device, a pipe or a file of /proc, which has no size, depends on who opens it.
    [ -f "$2" ] || break
    [ -s "$2" ] || [ "$3" = %s ] || break
  elif [ "$1" = mkdir ] && [ ! -d "${2%/*}" ]; then
    PATH=/usr/bin:/bin mkdir -p "${2%/*}" || break
  fi
  # shellcheck disable=SC2059 # The host has escaped the content into a format.
  printf "$3" >"$2" || break
  written=$((written + 1))
  shift 3
done
echo "
written $written"
