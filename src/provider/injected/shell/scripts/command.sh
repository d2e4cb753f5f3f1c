# shellcheck shell=sh
# DIR. Prints a run's command after a line of its own.
PATH=/usr/bin:/bin:$PATH
[ -e "$1/cmd" ] || { echo MISSING; exit; }
[ -f "$1/cmd" ] && [ ! -h "$1/cmd" ] && echo COMMAND && exec cat -- "$1/cmd"
