# shellcheck shell=sh
# Copies a run's messages to stdout, in the order of their numbers. While it reports itself idle, a
# writer wakes it with a line on descriptor 7. That pipe ends with the wrapper.
set +efuC
trap "" HUP INT QUIT TERM USR1 USR2 ALRM
unset IFS CDPATH
PATH=/usr/bin:/bin:$PATH next=1 is_idle=0
cd -- "$MSB_RUN_DIR/in" && read -r self _ </proc/self/stat || exit
report() { is_idle=$1; echo "$self $1" 1<>feeder; }
report 0
while :; do
  # The end comes after the last message, so it is looked for first.
  is_ended=""
  [ ! -e end ] || is_ended=1
  if [ -e $next ]; then
    report 0
    # How much of it was delivered would be unknown, so nothing may follow a failure.
    cat $next || exit
    true >$next
    next=$((next + 1))
  elif [ -n "$is_ended" ]; then exit
  elif [ "$is_idle" = 0 ]; then report 1
  else read -r _ <&7 || exit; fi
done
