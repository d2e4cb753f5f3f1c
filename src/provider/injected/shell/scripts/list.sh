# shellcheck shell=sh disable=SC2086
# STATE_DIR PROC [NAME]. Lists every run, or the one with this name, and when its first and last files were written.
. ./lib/state.sh
if [ -e "$1/" ] && ! { [ -r "$1/" ] && [ -x "$1/" ]; }; then echo "cannot read $1" >&2; exit 1; fi
cd -- "$1/" 2>/dev/null || { echo END; exit; }
print_times() {
  if command -v stat >/dev/null; then stat -c '%n %Y %y' $files; else
    for file in $files; do printf '%s ' "$file"; date -r "$file" '+%s .%N' || echo; done
  fi
  files=""
} 2>/dev/null
proc=$2 files=""
if [ -n "$3" ]; then set -- "./$3"; else set -- ./* ./.[0-9a-f]*; fi
for dir do
  name=${dir#./}
  case $name in ?*.* | *[!A-Za-z0-9_%.-]*) continue; esac
  [ -f "$dir/cmd" ] || { [ -d "$dir" ] && [ ! -x "$dir" ]; } || continue
  state "$dir" "$proc"
  get "$dir/id"
  printf '%s\n' "$name ${value:--} ${pid:--} $why $status"
  files="$files $dir/pid"
  if [ -f "$dir/exit" ]; then files="$files $dir/exit"; else files="$files $dir/end"; fi
  [ ${#files} -lt 16000 ] || print_times
done
print_times
echo END
