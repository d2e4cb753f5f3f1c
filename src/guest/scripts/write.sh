# shellcheck shell=sh disable=SC2046,SC3013
# DIR PROC AGE_CS [KEY DIGEST CALL BYTES]. Records its stdin as a run's next message or, given no key,
# ends the run's input. A run younger than AGE_CS is not the one that was meant.
. ./lib/common.sh
umask 077
proc=$2 draft=.draft.$$ flag="" size=""
cd -P -- "$1" 2>/dev/null || { state "$1" "$proc"; echo "$status"; exit; }
finish() { rm -f "$draft" "$flag"; echo "$1"; exit; }
measure() { size=$5; }
find_feeder() { get in/feeder; feeder=${value% *} is_idle=${value#* }; [ "/proc/$feeder/fd/9" -ef stop ]; }
wake() { find_feeder && [ "$is_idle" = 1 ] && (echo >"/proc/$feeder/fd/7") 2>/dev/null; }

if [ ! -d in ]; then
  [ -s pid ] || finish "UNKNOWN not-admitted"
  finish NOT_INTERACTIVE
fi
# Before the lock, so that a slow writer holds up nobody.
[ -z "$4" ] || { cat >$draft && measure $(unset BLOCK_SIZE LS_BLOCK_SIZE; ls -dn $draft); }
lock || { [ -e pid ] || finish MISSING; finish UNUSABLE; }
for other in .draft.*; do [ ! -e "$other" ] || [ -d "/proc/${other##*.}" ] || rm -f "$other"; done

# A message counts once it has its number. The key of a writer that died short of that is void.
get in/last
count=${value% *} last_key=${value#* }
case $count in "" | *[!0-9]*) count=0 ;; *) [ -e "in/$count" ] || { true >"in/$last_key"; count=$((count - 1)); } ;; esac

if [ -n "$4" ] && get "in/$4"; then
  [ "${value% *}" = "$5" ] || finish CONFLICT
  [ "${value#* }" = "$6" ] && verdict=WRITTEN || verdict=DUPLICATE
  # Its writer may have died before it could.
  wake
  finish "$verdict"
fi
if [ -e in/end ]; then wake; finish CLOSED; fi
state . "$proc"
case $status in EXIT*) finish ENDED ;; RUNNING) [ ! -e ended ] || finish ENDED ;; *) finish "$status" ;; esac
clock
if get start && [ $((now - value)) -lt "$3" ]; then finish MISSING; fi

if [ -z "$4" ]; then
  true >in/end || finish UNUSABLE
  wake
  finish CLOSED
fi
find_feeder || [ -z "$feeder" ] || finish BROKEN
count=$((count + 1))
[ "$size" = "$7" ] || finish UNUSABLE
echo "$count $4" 1<>in/last || finish UNUSABLE
echo "$5 $6" >"in/$4" || finish UNUSABLE
mv "$draft" in/$count || finish UNUSABLE
wake
finish WRITTEN
