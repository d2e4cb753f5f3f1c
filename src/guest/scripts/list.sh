# shellcheck shell=sh
# STATE_DIR PROC [NAME]. Lists every run, or the one with this name.
. ./lib/state.sh
if [ -e "$1/" ] && ! { [ -r "$1/" ] && [ -x "$1/" ]; }; then echo "cannot read $1" >&2; exit 1; fi
# FILE OLDER_FILE. A record that does not give the time has a file that was written then.
moment() { get "$dir/$1" || { [ -f "$dir/$2" ] && value=$(date -r "$dir/$2" +%s 2>/dev/null); }; times="$times ${value:--}"; }
proc=$2
if [ -n "$3" ]; then set -- "$1/$3"; else set -- "$1"/* "$1"/.[0-9a-f]*; fi
for dir do
  name=${dir##*/} times=""
  case $name in ?*.* | *[!A-Za-z0-9_%.-]*) continue; esac
  [ -f "$dir/cmd" ] || { [ -d "$dir" ] && [ ! -x "$dir" ]; } || continue
  state "$dir" "$proc"
  moment started pid
  moment finished exit
  get "$dir/id"
  printf '%s\n' "$name ${value:--}$times ${pid:--} $why $status"
done
echo END
