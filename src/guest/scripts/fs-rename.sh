# shellcheck shell=sh disable=SC3013,SC3065,SC3067
# FROM TO. `mv` as the system call, whose checks come here in the kernel's order.
. ./lib/fs.sh
trim "$1"; from=$bare
trim "$2"; to=$bare
old=${from%/*}/. new=${to%/*}/.
# Whether a folder is another, or above it.
holds() {
  is_folder "$1" || return
  up=$2
  until [ "$1" -ef "$up" ]; do
    [ -e "$up/.." ] && [ ! "$up" -ef "$up/.." ] || return
    up=$up/..
  done
}
# PATH FOLDER. From a sticky folder, only the owner of either or root may.
may_remove() {
  [ -w "$2" ] || fail EACCES
  [ ! -k "$2" ] || [ -h "$1" ] || [ ! -e "$1" ] || [ -O "$1" ] || [ -O "$2" ] || [ -O /proc ] || fail EPERM
}
need "$old"
need "$new"
if [ ! "$old" -ef "$new" ] && devices=$(stat -c %d "$old" "$new" 2>/dev/null); then
  [ "${devices%%[!0-9]*}" = "${devices##*[!0-9]}" ] || fail EXDEV
fi
for path in "$from" "$to"; do case $path in / | */. | */..) fail EBUSY ;; esac; done
need_name "$from"
name=${to##*/}
[ ${#name} -le 255 ] || fail ENAMETOOLONG
is_folder "$from" || [ "$1$2" = "$from$to" ] || fail ENOTDIR
! holds "$from" "$new" || fail EINVAL
! holds "$to" "$old" || fail ENOTEMPTY
[ ! "$old" -ef "$new" ] || [ "${from##*/}" != "$name" ] || exit 0
[ -h "$from" ] || [ -h "$to" ] || [ ! "$from" -ef "$to" ] || exit 0
may_remove "$from" "$old"
may_remove "$to" "$new"
if is_folder "$from"; then
  ! exists "$to" || is_folder "$to" || fail ENOTDIR
  [ "$old" -ef "$new" ] || [ -w "$from" ] || fail EACCES
  ! exists "$to" || rmdir "$to" || exit
  # Without -T, which not every `mv` has, it would go inside a folder that another call has just put there.
  ! mv -fT "$from" "$to" 2>/dev/null || exit 0
  ! exists "$to" || fail ENOTEMPTY
elif is_folder "$to"; then
  fail EISDIR
elif [ -d "$to" ]; then
  # `mv` replaces a link to a folder only when told the folder that holds the link.
  way=$new/.rename-$$
  mkdir "$way" || exit
  mv -f "$from" "$way/$name" && { mv -f "$way/$name" "$new" || ! mv -f "$way/$name" "$from"; }
  status=$?
  rmdir "$way"
  exit $status
elif if [ -h "$to" ]; then [ ! -e "$to" ]; else [ "$from" -ef "$to" ]; fi; then
  # busybox's refuses to replace a link that it cannot follow, and GNU's to move a link onto its target.
  rm -f "$to" || exit
fi
exec mv -f "$from" "$to"
