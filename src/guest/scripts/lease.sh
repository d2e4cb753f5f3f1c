# shellcheck shell=sh disable=SC2015,SC2086
# DIR HOME ACTION HOLDER TTL_CS [ARG...]. The record is in DIR, and HOME has the copy that clients of
# format 1 go by. A pool's record has no HOME. It is void after a restart, and so is never synced.
#   acquire FROM_STAGES TO_STAGE FIRST_TOKEN | renew [RUN] | resume TOKEN | release [STAGE] | untie STAMP AGE_CS | show
. ./lib/common.sh
dir=$1 home=$2 action=$3 me=$4 ttl=$5
shift 5
if [ "$action" != show ]; then
  own "$dir" || { echo NO_FOLDER; exit 1; }
  [ -z "$home" ] || own "$home" || exit
fi
umask 077
get /proc/sys/kernel/random/boot_id
this_boot=${value:--}

# HOLDER BOOT ENDS ENDS_S. The wall clock decides only for a lease from before a restart, when uptime began again.
lasts() {
  [ "$1" != - ] || return
  if [ "$2" = "$this_boot" ]; then clock; [ "$now" -le "$3" ]; else [ "$(date +%s)" -le "$4" ]; fi
}
is_held() { lasts "$holder" "$since" "$ends" "$ends_s"; }
is_number() { case $1 in '' | *[!0-9]*) return 1; esac; }

load() {
  get "$dir/lease"
  line=$value is_news='' named=''
  set -- ${line:-0 - - 0 0 - 0 -}
  is_number "$1" && [ $# = 8 ] || return
  token=$1 holder=$2 since=$3 ends=$4 ends_s=$5 stage=$6 term=$7 run=$8
  if [ -n "$home" ]; then load_copy
  elif [ "$stage" != - ] && [ "$since" != "$this_boot" ]; then holder=- stage=dead run=-; fi
}
# Takes in what a client of format 1 has done. Our own holders start with `n-`.
load_copy() {
  # A full disk has room for a name, so there the line is the name of an empty file.
  for name in "$home/lease "*; do [ ! -e "$name" ] || named=${name##*/}; done
  if [ -n "$named" ]; then value=${named#* }; elif [ -e "$home/lease" ]; then get "$home/lease"; else return 0; fi
  set -- $value
  is_number "$1" && [ $# = 5 ] || { [ -n "$line" ]; return; }
  case ${line:+$2} in n-*) return 0; esac
  case $holder in n-*)
    # If the copy was removed, that client began again at 1. Whoever held the lease first keeps it.
    if [ "$1" -le "$token" ]; then
      lasts "$2" "$3" "$4" "$5" || return 0
      if [ "$action $me" != "acquire $holder" ] && { [ "$run" != - ] || is_held; }; then return 0; fi
    fi
  esac
  [ "$2 $4" = "$holder $ends" ] || is_news=1
  [ "$1" -le "$token" ] || token=$1
  holder=$2 since=$3 ends=$4 ends_s=$5 run=-
}

damaged() { echo "the lease in $dir or $home is damaged" >&2; exit 1; }
if [ "$action" = show ]; then
  load || load || damaged
  left=0
  if ! is_held; then :; elif [ "$since" = "$this_boot" ]; then left=$((ends - now + 1)); else left=$(((ends_s - $(date +%s) + 1) * 100)); fi
  echo "SEEN $token $holder $left $term $run"
  exit
fi

flush() { sync "$@" 2>/dev/null || sync; }
# One small write in place is whole or not at all, and needs no room on the disk. It is synced
# before anyone hears of it, so that no crash can hand out a token twice.
store() {
  echo "$token $holder $since $ends $ends_s $stage $term $run" 1<>"$dir/lease" || return
  [ -z "$home" ] || flush "$dir/lease" "$dir"
}
store_copy() {
  [ -n "$home" ] || return 0
  # A client of format 1 cannot ask about the run, so to it the lease has no end.
  if [ "$run" = - ]; then set -- "$ends $ends_s"; else set -- "999999999999 9999999999"; fi
  set -- "$token $holder $since $1"
  if echo "$1" 2>/dev/null >lease.$$; then
    flush lease.$$ && mv -f lease.$$ lease && { [ -z "$named" ] || rm -f "$named"; }
  else
    rm -f lease.$$
    if [ -n "$named" ]; then [ "$named" = "lease $1" ] || mv -f "$named" "lease $1"
    # Emptied, so that a client which reads only `lease` fails, and does not act on an old line.
    else true >"lease $1" && flush . && true >lease; fi
  fi && flush .
}

# FROM_STAGES
is_refused() {
  [ "$holder" != "$me" ] || return
  if is_held; then verdict="BUSY $stage held"
  elif [ "$run" != - ]; then verdict="TIED $stage $token.$ends $run"
  else case " $1 " in *" $stage "*) return 1; esac; verdict="BUSY $stage free"; fi
}
# Without the lock, a line counts only if it reads the same twice.
if [ "$action" = acquire ] && load && [ -z "$is_news" ] && is_refused "$1" && { get "$dir/lease"; [ "$value" = "$line" ]; }; then
  echo "$verdict"
  exit
fi 2>/dev/null

cd "$dir" && lock || exit
locks=$dir/$flag
trap 'rm -f "$locks" "$flag"' EXIT
if [ -n "$home" ]; then
  cd "$home" && lock || exit
  # A `mv` that outlived a killed shell must find nothing to publish.
  for draft in lease.*; do [ ! -e "$draft" ] || rm -f "$draft"; done
fi
load || damaged
lost() { echo LOST; exit; }
left=$ttl verdict=''
case $action in
  acquire)
    if is_refused "$1"; then { [ -z "$is_news" ] || store; } && echo "$verdict"; exit; fi
    [ "$holder" = "$me" ] || token=$((token < $3 ? $3 : token + 1))
    holder=$me stage=$2
    # A tenant is waiting, and the lock ends with this process anyway. The next to want it clears it away.
    [ "$stage" != used ] || trap - EXIT ;;
  renew)
    [ "$holder" = "$me" ] || lost
    run=${1:-$run} ;;
  resume)
    [ "$token" = "$1" ] || lost
    case $holder in - | n-pool) lost ;; n-*) ;; *) holder=$me ;; esac ;;
  release)
    [ "$holder" = "$me" ] || lost
    holder=- run=- stage=${1:-$stage} verdict=RELEASED ;;
  untie)
    [ "$token.$ends" = "$1" ] && [ "$run" != - ] || lost
    ttl=$term left=$((term - $2)) run=- ;;
esac
clock
# Two processes may share the lease, and one must not cut short what the other was told.
case $action in renew | resume) [ "$since" != "$this_boot" ] || left=$((ends - now > left ? ends - now : left)); esac
since=$this_boot ends=$((now + left)) ends_s=0 term=$ttl
[ -z "$home" ] || ends_s=$(($(date +%s) + left / 100 + 1))
store && store_copy && echo "${verdict:-HELD $token $holder}"
