# shellcheck shell=sh
# STATE_DIR OWNER. Marks a chosen state folder as this sandbox's, and sets aside the records
# that came with a snapshot. A folder that cannot be made is for admission to report.
. ./lib/common.sh
umask 077
if [ ! -e "$1/.owner-$2" ] && mkdir -p -- "$1/" 2>/dev/null && cd -- "$1/" && lock 2>/dev/null; then
  for mark in .owner-*; do
    if [ ! -e "$mark" ] || [ -e ".owner-$2" ]; then continue; fi
    mkdir -p ".runs-of-${mark#*-}" || exit
    for run in ./* ./.[0-9a-f]*; do
      if [ -f "$run/cmd" ] && [ -f "$run/boot" ]; then mv "$run" ".runs-of-${mark#*-}/" || exit; fi
    done
    rm -f "$mark"
  done
  true >".owner-$2"
  unlock
fi
echo DIRECTORY
