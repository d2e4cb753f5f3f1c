# shellcheck shell=sh
# PID FD. Passes on up to 1 MiB of a process's output for each line of stdin. It prints an empty line
# on stderr once it is ready, and for each line that it has used.
PATH=/usr/bin:/bin:$PATH
exec 3<"/proc/$1/fd/$2" 4>&1
command -v dd >/dev/null || exit 127
echo >"/proc/$1/fd/0"
echo >&2
while read -r _; do
  report=$(LC_ALL=C dd bs=16384 count=64 <&3 2>&1 >&4) || exit
  case $report in 0+0*) exit 0 ;; esac
  echo >&2
done
exit 1
