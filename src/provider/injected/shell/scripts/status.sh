# shellcheck shell=sh
# DIR PROC
. ./lib/state.sh
state "$@"
printf '%s\n' "$status"
