# shellcheck shell=sh
# FOLDER TYPES RECURSIVE. Prints a letter for each entry's type, its path from FOLDER, and a NUL.
# As in Node, links to folders are entered unless types are asked for.
. ./lib/fs.sh
trim "$1"
top=${bare%/}/ types=$2 recursive=$3
list() {
  [ -d "$1" ] || explain "$1"
  open_to_read "$1"
  for entry in "$1"* "$1".[!.]* "$1"..?*; do
    case ${entry#"$1"} in '*' | '.[!.]*' | '..?*') exists "$entry" || continue ;; esac
    if [ -z "$types" ]; then type=u
    elif [ -h "$entry" ]; then type=l
    elif [ -f "$entry" ]; then type=-
    elif [ -d "$entry" ]; then type=d
    elif [ -p "$entry" ]; then type=p
    elif [ -S "$entry" ]; then type=s
    elif [ -c "$entry" ]; then type=c
    elif [ -b "$entry" ]; then type=b
    else type=u; fi
    printf '%s%s\000' "$type" "${entry#"$top"}" || exit
    if [ -n "$recursive" ] && [ "$type" != l ] && [ -d "$entry" ]; then list "$entry/"; fi
  done
}
list "$top"
