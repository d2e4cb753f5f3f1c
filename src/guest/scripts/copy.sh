# shellcheck shell=sh
# Passes descriptors 4 and 5 on as stdout and stderr.
cat <&4 2>/dev/null 3<&- 4<&- 5<&- &
cat <&5 >&2 3<&- 4<&- 5<&- &
