# shellcheck shell=sh disable=SC2046,SC2154,SC2317
# LOG REPORT. Appends its stdin to the log, for as long as anything holds that pipe. A command that had
# the file itself would empty it by opening /dev/stdout.
exec >/dev/null 3>&- 4>&-
set +efuC
trap "" HUP INT QUIT TERM USR1 USR2 ALRM XFSZ
unset IFS CDPATH BLOCK_SIZE LS_BLOCK_SIZE
PATH=/usr/bin:/bin:$PATH limit=$MSB_RUN_LIMIT report=$2 log=whole size=0 failures=0 self=""
[ "$1" = err ] || read -r _ || exit 0
cd -- "$MSB_RUN_DIR" && command exec 4<&0 5>>"$1" 9<stop
opened=$?
# The shell that waits for this pipeline goes, which lets the submission return.
[ "$1" = err ] || kill -KILL $$
[ $opened = 0 ] || exit
read -r self _ </proc/self/stat

report() { echo "$1 $log $self" 1<>"$report"; }
copy() {
  "$@" <&4 &
  report $!
  wait $!
  copied=$?
  return $copied
}
measure() { size=${5:-$size}; }

# On a full disk each try loses what it has read. In the end the pipe closes, as any that nobody reads.
while [ $failures -lt 256 ]; do
  if [ -z "$limit" ]; then
    copy cat >&5 && break
  elif [ "$size" -lt "$limit" ]; then
    # A read may be short, so this copies no more than is left, and perhaps less.
    left=$((limit - size)) before=$size
    block=$((left > 16777216 ? 65536 : left / 256 + 1))
    copy dd bs=$block count=$((left / block)) >&5
    measure $(ls -Ldn /proc/self/fd/5)
    if [ "$copied" = 0 ]; then [ "$size" = "$before" ] && break; continue; fi
  else
    # It fails only if there is one more byte to write.
    copy dd bs=1 count=1 1</dev/null && break
    log="log-limit"
    MSB_RUN_KILL="set -- . \"\$MSB_RUN_PROC\" log-limit 200 0; $MSB_RUN_KILL"
    "$MSB_RUN_SHELL" -c "e\v\a\l \"\$MSB_RUN_KILL\"" 4<&- 5>&- &
    copy cat
    break
  fi
  log=partial failures=$((failures + 1))
done
report 0
