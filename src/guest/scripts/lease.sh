# shellcheck shell=sh disable=SC2086
# HOME acquire|renew|release HOLDER TTL_CS
. ./lib/common.sh
own "$1" && cd "$1" || exit
umask 077
# A full disk has room for a name, so there the line is the name of an empty file.
load() {
  token=0 holder=- since='' ends=0 ends_s=0 named=''
  for name in 'lease '*; do [ ! -e "$name" ] || named=$name; done
  if [ -n "$named" ]; then set -- $named; token=$2 holder=$3 since=$4 ends=$5 ends_s=$6
  else [ ! -e lease ] || read -r token holder since ends ends_s <lease; fi
}
flush() { sync "$1" 2>/dev/null || sync; }
# LINE. It is on disk before anyone hears of it, so that no crash can hand out a token twice.
store() {
  if echo "$1" 2>/dev/null >lease.$$; then
    flush lease.$$ && mv -f lease.$$ lease && { [ -z "$named" ] || rm -f "$named"; }
  else
    rm -f lease.$$
    if [ -n "$named" ]; then [ "$named" = "lease $1" ] || mv -f "$named" "lease $1"
    # Emptied, so that a client which reads only `lease` fails, and does not act on an old line.
    else true >"lease $1" && flush . && true >lease; fi
  fi && flush .
}
# The wall clock decides only for a lease from before a restart, when uptime began again.
taken() {
  [ "$holder" != - ] && [ "$holder" != "$1" ] || return
  get /proc/sys/kernel/random/boot_id
  if [ "$since" = "${value:--}" ]; then clock; [ "$now" -le "$ends" ]; else [ "$(date +%s)" -le "$ends_s" ]; fi
}
if [ "$2" = acquire ] && load && taken "$3"; then echo BUSY; exit; fi
lock || exit
trap unlock EXIT
# A `mv` that outlived a killed shell must find nothing to publish.
for draft in lease.*; do [ ! -e "$draft" ] || rm -f "$draft"; done
load || { echo "$1/lease is damaged" >&2; exit 1; }
if [ "$holder" != "$3" ]; then
  [ "$2" = acquire ] || { echo LOST; exit; }
  taken "$3" && { echo BUSY; exit; }
  token=$((token + 1))
fi
holder=$3 verdict="HELD $token"
[ "$2" = release ] && holder=- verdict=RELEASED
clock
store "$token $holder ${boot:--} $((now + $4)) $(($(date +%s) + $4 / 100 + 1))" && echo "$verdict"
