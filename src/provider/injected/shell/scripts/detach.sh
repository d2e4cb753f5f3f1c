# shellcheck shell=sh
# PROGRAM [ARGUMENT...]. Runs it where a dropped connection does not end it.
PATH=/usr/bin:/bin:$PATH
if command -v setsid >/dev/null; then setsid "$@" & else "$@" & fi
wait $!
