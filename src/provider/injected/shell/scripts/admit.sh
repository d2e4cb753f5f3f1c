# shellcheck shell=sh disable=SC2016,SC3028
# COMMAND DIR STATE_DIR SHELL PROC [ID COMMAND_FILE KILL_AFTER_CS KILL_SCRIPT MAX_LOG_BYTES SEPARATE_STDERR]
# Starts `wrapper | relay` in a session that a dropped connection does not reach. Their texts go in
# variables, so that their arguments hold no word that `pkill -f` might be given, not even `eval`.
MSB_RUN_WRAPPER=$(cat ./wrapper.sh)
MSB_RUN_RELAY=$(cat ./relay.sh)
MSB_RUN_PIPELINE=$(cat ./pipeline.sh)
export MSB_RUN_PIPELINE MSB_RUN_WRAPPER MSB_RUN_RELAY MSB_RUN_DIR="$2" MSB_RUN_SHELL="$4" MSB_RUN_PROC="$5" \
  MSB_RUN_ID="${6-}" MSB_RUN_FILE="${7-}" MSB_RUN_DEADLINE="${8-}" MSB_RUN_KILL="${9-}" \
  MSB_RUN_LIMIT="${10-}" MSB_RUN_STDERR="${11-}" \
  MSB_RUN_LAUNCHER=$$ MSB_RUN_SHLVL="${SHLVL-}" MSB_RUN_BASH_ENV="${BASH_ENV-}" MSB_RUN_SETSID
for MSB_RUN_SETSID in /usr/bin/setsid /bin/setsid; do [ ! -x $MSB_RUN_SETSID ] || break; done
[ -x "$MSB_RUN_SETSID" ] || MSB_RUN_SETSID=$(command -v setsid || :)
[ -z "$MSB_RUN_BASH_ENV" ] || BASH_ENV=

msb_run_start() { ${MSB_RUN_SETSID:+"$MSB_RUN_SETSID"} "$MSB_RUN_SHELL" -c 'e\v\a\l "$MSB_RUN_PIPELINE"' || :; }
# The verdict goes to descriptor 3, and complaints to 4.
if [ ${#1} -lt 32000 ]; then
  export MSB_RUN_COMMAND="$1"
  msb_run_start </dev/null
else
  # It may not fit in a variable. The last line shows that it is whole.
  unset MSB_RUN_COMMAND
  printf '%s\n%s' "$1" "end $$" | msb_run_start
fi 3>&1 4>&2 2>/dev/null
