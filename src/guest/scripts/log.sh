# shellcheck shell=sh
# FILE BYTES
PATH=/usr/bin:/bin:$PATH
[ ! -h "$1" ] || exit 1
[ ! -f "$1" ] || exec tail -c "$2" -- "$1"
[ ! -e "$1" ] || exit 1
[ ! -d "${1%/*}" ] || [ -x "${1%/*}" ]
