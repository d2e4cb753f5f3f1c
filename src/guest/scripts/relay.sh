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
. ./lib/pipe.sh

# A follower waits for the end of the pipe on descriptor 7, having sent URG. `cat` cannot say when it
# has copied something, so an idle one is then swapped for a `dd` that ends after one read.
asked="" ready="" once="" swapped=""
announce() { [ ! -r /proc/self/io ] || { open_pipe 6 7; exec 6<&-; }; }
count() { { read -r taken && read -r given; } <"/proc/$copier/io" && counts=$taken$given; }
has_state() { stat=""; read -r stat <"/proc/$copier/stat"; case $stat in *") $1 "*) ;; *) false ;; esac; }
# A copier holds no data if it was asleep in a read, and had read nothing more by the time that it stopped.
end_idle_copier() {
  count && earlier=$counts tries=0 waits_in="" && has_state S || return
  read -r waits_in <"/proc/$copier/wchan"
  case $waits_in in request_wait_answer | *fuse*) return 1 ;; esac
  kill -STOP "$copier"
  until has_state T || [ $((tries += 1)) -gt 100 ]; do :; done
  has_state T && count && [ "$counts" = "$earlier" ] && kill -KILL "$copier" && return
  kill -CONT "$copier"
  return 1
}
serve() {
  while [ -n "$asked" ] && [ -n "$ready" ] && [ -z "$once$swapped" ]; do
    ready="" asked=""
    if end_idle_copier; then swapped=1; else announce; fi
    ready=1
  done
}
trap "asked=1; serve" URG

report() { echo "$1 $log $self" 1<>"$report"; }
copy() {
  "$@" <&4 7>&- &
  copier=$! asked=""
  report $copier
  announce
  ready=1
  serve
  # URG ends a wait early, with this status.
  while wait $copier; copied=$?; [ $copied = 151 ]; do :; done
  ready=""
  return $copied
}
measure() { size=${5:-$size}; }

# On a full disk each try loses what it has read. In the end the pipe closes, as any that nobody reads.
while [ $failures -lt 256 ]; do
  once=$swapped swapped=""
  if [ -z "$limit$once" ]; then
    copy cat >&5 && break
  elif [ -z "$limit" ]; then
    copy dd bs=65536 count=1 >&5 && continue
  elif [ "$size" -lt "$limit" ]; then
    # A read may be short, so this copies no more than is left, and perhaps less.
    left=$((limit - size)) before=$size
    block=$((left > 16777216 ? 65536 : left / 256 + 1))
    copy dd bs=$block count="${once:-$((left / block))}" >&5
    measure $(ls -Ldn /proc/self/fd/5)
    if [ "$copied" = 0 ]; then [ "$size" = "$before" ] && break; continue; fi
  else
    # It fails only if there is one more byte to write.
    once=1
    copy dd bs=1 count=1 1</dev/null && break
    log="log-limit"
    MSB_RUN_KILL="set -- . \"\$MSB_RUN_PROC\" log-limit 200 0; $MSB_RUN_KILL"
    "$MSB_RUN_SHELL" -c "e\v\a\l \"\$MSB_RUN_KILL\"" 4<&- 5>&- 7>&- &
    copy cat
    break
  fi
  [ -n "$swapped" ] || log=partial failures=$((failures + 1))
done
report 0
