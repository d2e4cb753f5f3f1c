# shellcheck shell=sh
# Writes files in order, up to the first that it cannot write just as the agent would, and says
# how many it wrote. Each file is four arguments: whether its folder may be made here, the form
# of its content, its path and its content.

# shellcheck disable=SC2123 # A printf that is a program would show the content to every user.
PATH=/dev/null
written=0
while [ $# -gt 0 ]; do
  if [ -e "$3" ]; then
    # A device, a pipe or a file of /proc, which has no size, depends on who opens it.
    [ -f "$3" ] || break
    [ -s "$3" ] || [ -z "$4" ] || break
  elif [ "$1" = mkdir ] && [ ! -d "${3%/*}" ]; then
    PATH=/usr/bin:/bin mkdir -p "${3%/*}" || break
  fi
  if [ "$2" = text ]; then
    printf %s "$4" >"$3" || break
  else
    # shellcheck disable=SC2059 # The host has escaped the content into a format.
    printf "$4" >"$3" || break
  fi
  written=$((written + 1))
  shift 4
done
echo "
written $written"
