# shellcheck shell=sh disable=SC2086
# Unpacks the archive on stdin, if none of its files exists, and says so. Otherwise it leaves nothing.
# MSB_PATHS has each folder, with a slash and after its parent, and then that folder's files.
set -f
IFS='
'
PATH=/usr/bin:/bin
paths=$MSB_PATHS missing='' made=''
unset MSB_PATHS
[ "$(umask)" = 0022 ] && command -v tar >/dev/null || exit
for path in $paths; do
  case $path in
    */) if [ -d "$path" ]; then is_new=; else is_new=1 missing="$missing$IFS$path" made="$path$IFS$made"; fi ;;
    *) [ -n "$is_new" ] || { [ ! -e "$path" ] && [ ! -h "$path" ]; } || exit ;;
  esac
done
if { [ -z "$missing" ] || mkdir -p $missing; } && umask 0 && tar -xkmof -; then
  echo unpacked
else
  for path in $paths; do case $path in */) ;; *) set -- "$@" "$path"; esac; done
  rm -f "$@"
  [ -z "$made" ] || rmdir $made
fi
