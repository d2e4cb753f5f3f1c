# shellcheck shell=sh disable=SC3013
# CALL PATH [ARGUMENT...]. What a tool would word in its own way, or do otherwise than the system
# call, is looked for first.
. ./lib/fs.sh
trim "$2"
case $1 in
  mkdir) # MODE RECURSIVE. With the second, it prints the first folder that it made.
    first=$bare
    if [ -n "$4" ]; then
      [ ! -d "$2" ] || exit 0
      until exists "${first%/*}/"; do first=${first%/*}; done
      # Node's word for a link on the way that leads nowhere.
      [ "$first" = "$bare" ] || [ ! -h "$first" ] || case $(need "$first" 2>&1) in *"or directory") fail ENOTDIR ;; esac
      ! exists "$first" || need "$first"
    fi
    ! exists "$bare" || fail EEXIST
    [ "$3" = 00777 ] || limit_mode "$3"
    mkdir ${4:+-p} "$2" || exit
    while [ $(($3 & 01000)) != 0 ] && [ ${#bare} -ge ${#first} ]; do chmod +t "$bare" || exit; bare=${bare%/*}; done
    printf %s "${4:+$first}" ;;
  rmdir) exec rmdir "$2" ;;
  unlink)
    [ "$2" = "$bare" ] || [ ! -h "$bare" ] || fail ENOTDIR
    need_name "$2"
    if is_folder "$2"; then
      case $2 in */ | */. | */..) ;; *) [ -w "${2%/*}/" ] || fail EACCES ;; esac
      fail EISDIR
    fi
    exec rm -f "$2" ;;
  rm) # RECURSIVE
    need_name "$2"
    is_folder "$2" || exec rm -f "$2"
    [ -n "$3" ] || fail EISDIR
    # A link with a slash after it leads to a folder, which stays.
    [ ! -h "$bare" ] || exit 0
    said=$(rmdir "$2" 2>&1) && exit
    [ "${bare##*/}" != .. ] || fail ENOTEMPTY
    # busybox says nothing of a folder that it cannot open.
    case $said in *"not empty") rm -rf "$2" || fail EACCES; exit 0 ;; esac
    printf '%s\n' "$said" >&2
    exit 1 ;;
  symlink) # TARGET
    ! exists "$bare" || fail EEXIST
    exec ln -sn -- "$3" "$2" ;;
  chmod) # MODE
    need "$2"
    exec chmod "$3" "$2" ;;
  utimes) # ACCESSED MODIFIED, and both again in whole seconds, which is all that busybox takes.
    need "$2"
    touch -c -a -d "@$3" "$2" 2>/dev/null && exec touch -c -m -d "@$4" "$2"
    touch -c -a -d "@$5" "$2" && exec touch -c -m -d "@$6" "$2" ;;
  copy) # SOURCE MODE EXCLUSIVE
    open_to_read "$3"
    [ -z "$5" ] || need_new "$2"
    refuse_fifo "$2"
    if [ "$2" -ef "$3" ]; then [ -w "$2" ] || fail EACCES; exit 0; fi
    umask 077
    # The mode comes first, so that a file which cannot be given it is not emptied.
    if [ -f "$2" ]; then command exec 4>>"/$2" && chmod "$4" "$2" && chmod u+w "$2" || exit; fi
    command exec 4>"/$2" || explain "$2"
    cat <&3 >&4 || exit
    [ ! -f "$2" ] || exec chmod "$4" "$2" ;;
esac
