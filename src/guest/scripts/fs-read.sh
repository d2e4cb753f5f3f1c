# shellcheck shell=sh
# FILE START. Prints an empty line once the file is open. Then it prints as many bytes as each line of
# stdin says, until that is 0 or the file ends.
. ./lib/fs.sh
open_to_read "$1"
[ "$2" = 0 ] || dd bs=1 skip="$2" count=0 <&3 || exit
echo
exec 4>&1
while read -r bytes && [ "$bytes" != 0 ]; do
  report=$(dd bs="$bytes" count=1 iflag=fullblock <&3 2>&1 >&4) || { printf '%s\n' "$report" >&2; exit 1; }
  case $report in 0+*) exit 0 ;; esac
done
