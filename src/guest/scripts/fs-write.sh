# shellcheck shell=sh
# FILE FLAGS MODE START [DRAFT [OWNER]]. Writes frames: a length on a line, and then that many bytes.
# It prints an empty line once the file is open, and for each frame. A length of 0 is the end.
# FLAGS: create, exclusive, append, truncate. A DRAFT is written first, and then takes the file's place.
. ./lib/fs.sh
file=${5:-$1} is_new=""
case $2 in *c*) ;; *) need "$1" ;; esac
case $2 in *x*) need_new "$1" ;; esac
refuse_fifo "$1"
if [ -n "$6" ]; then
  [ -w "$1" ] || fail EACCES
  umask 077
elif [ "$3" != 00666 ] && [ ! -e "$1" ]; then
  is_new=1 mode=$(printf %05o $(($3 & ~$(umask))))
  limit_mode "$3"
fi
[ -z "$5" ] || set -C
case $2 in
  *x* | *t*) command exec 3>"/$file" ;;
  *a*) command exec 3>>"/$file" ;;
  *) command exec 3<>"/$file" ;;
esac || explain "$file"
[ "$4" = 0 ] || dd bs=1 seek="$4" count=0 conv=notrunc >&3 || exit
echo
while read -r bytes || exit; [ "$bytes" != 0 ]; do
  dd bs="$bytes" count=1 iflag=fullblock >&3 || exit
  echo
done
# Through the descriptor, since the name may be another file's by now.
if [ -n "$6" ]; then
  chown "$6" /proc/self/fd/3 2>/dev/null || chown ":${6#*:}" /proc/self/fd/3 2>/dev/null
  chmod "$3" /proc/self/fd/3 || exit
elif [ -n "$is_new" ] && [ $((mode & 07111)) != 0 ]; then chmod "$mode" /proc/self/fd/3 || exit; fi
[ -n "$5" ] || exit 0
sync "$5" 2>/dev/null || sync
case $2 in *x*) ln "$5" "$1" && rm -f "$5" ;; *) mv -f "$5" "$1" ;; esac
