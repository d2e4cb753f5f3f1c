# shellcheck shell=sh
# STATE_DIR PROC
. ./lib/state.sh
if [ -e "$1/" ] && ! { [ -r "$1/" ] && [ -x "$1/" ]; }; then echo "cannot read $1" >&2; exit 1; fi
for dir in "$1"/* "$1"/.[0-9a-f]*; do
  name=${dir##*/}
  case $name in ?*.* | *[!A-Za-z0-9_%.-]*) continue; esac
  [ -f "$dir/cmd" ] || continue
  state "$dir" "$2"
  get "$dir/id"
  printf '%s\n' "$name ${value:--} ${pid:--} $why $status"
done
echo END
