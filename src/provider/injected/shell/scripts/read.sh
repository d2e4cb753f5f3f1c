# shellcheck shell=sh
# FILE FIRST_BYTE LENGTH. Hexadecimal, for a transport that decodes output as text.
PATH=/usr/bin:/bin:$PATH
[ -f "$1" ] && [ ! -h "$1" ] || exit 1
tail -c "+$2" -- "$1" 2>/dev/null | head -c "$3" | od -An -v -tx1
