# shellcheck shell=sh disable=SC2154
# HOME acquire|renew|release HOLDER TTL_CS
own "$1" && cd "$1" || exit
umask 077
token=0 holder=- since='' ends=0 ends_s=0
load() {
  [ ! -e lease ] || read -r token holder since ends ends_s <lease || { echo "$1/lease is damaged" >&2; exit 1; }
}
# The wall clock decides only for a lease from before a restart, when uptime began again.
taken() {
  [ "$holder" != - ] && [ "$holder" != "$1" ] || return
  get /proc/sys/kernel/random/boot_id
  if [ "$since" = "${value:--}" ]; then clock; [ "$now" -le "$ends" ]; else [ "$(date +%s)" -le "$ends_s" ]; fi
}
load "$1"
if [ "$2" = acquire ] && taken "$3"; then echo BUSY; exit; fi
lock || exit
trap unlock EXIT
# A `mv` that outlived a killed shell must find nothing to publish.
for draft in lease.*; do [ ! -e "$draft" ] || rm -f "$draft"; done
load "$1"
if [ "$holder" != "$3" ]; then
  [ "$2" = acquire ] || { echo LOST; exit; }
  taken "$3" && { echo BUSY; exit; }
  token=$((token + 1))
fi
holder=$3 verdict="HELD $token"
[ "$2" = release ] && holder=- verdict=RELEASED
clock
# On disk before anyone hears of it, so that no crash can hand out a token twice.
echo "$token $holder ${boot:--} $((now + $4)) $(($(date +%s) + $4 / 100 + 1))" >lease.$$ &&
  { sync lease.$$ 2>/dev/null || sync; } && mv -f lease.$$ lease && { sync . 2>/dev/null || sync; } &&
  echo "$verdict"
