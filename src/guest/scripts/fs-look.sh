# shellcheck shell=sh
# CALL PATH [ARGUMENT]. Status 69: the user can reach the path, and the image has no tool to say more.
. ./lib/fs.sh
has() { command -v "$1" >/dev/null; }
case $1 in
  stat)
    has stat && exec stat ${3:+-L} -c '%f %s %u %g %h %i %d %b %o %t %T|%X %x|%Y %y|%Z %z|%W %w' "$2"
    ls ${3:+-L} -dni "$2" && exit 69 ;;
  access)
    need "$2"
    [ $(($3 & 4)) = 0 ] || [ -r "$2" ] || fail EACCES
    [ $(($3 & 2)) = 0 ] || [ -w "$2" ] || fail EACCES
    [ $(($3 & 1)) = 0 ] || [ -x "$2" ] || [ -e "$2/." ] || fail EACCES ;;
  readlink)
    need_name "$2"
    [ -h "$2" ] || fail EINVAL
    has readlink || exit 69
    exec readlink -n "$2" ;;
  realpath)
    need "$2"
    has readlink || exit 69
    exec readlink -fn "$2" ;;
esac
