# shellcheck shell=sh disable=SC2016,SC3028
# COMMAND DIR STATE_DIR SHELL PROC [ID COMMAND_FILE KILL_AFTER_CS KILL_SCRIPT]
# The wrapper admits itself, in a session of its own, out of reach of a dropped connection.
# The command inherits the environment, so until it has ended variables change only in subshells.
# The wrapper gets the same arguments, then this shell's pid and SHLVL. Its text comes last.
set -- "$1" "$2" "$3" "$4" "$5" "${6-}" "${7-}" "${8-}" "${9-}" $$ "${SHLVL-}" '
trap "" HUP
trap : TERM

# Admission. It prints the verdict, and succeeds only if this wrapper made the claim.
(
  set +efuC
  trap "" PIPE
  unset IFS
  PATH=/usr/bin:/bin:$PATH
  umask 077
  dir=$2 staging=$2.$$ command_file=$7 tries=0
  draft=$staging/${dir##*/}

  clean_up() { rm -rf -- "$staging" ${command_file:+"$command_file"}; }
  decline() { clean_up; echo "$1"; exit 1; }
  print_command() { if [ -n "$command_file" ]; then cat <"$command_file"; else printf %s "$1"; fi; }
  # The dot keeps trailing newlines.
  is_same_command() { [ "$(cat <"$dir/cmd"; echo .)" = "$(print_command "$1"; echo .)" ]; }
  take_fields() { group=${3-} ticks=${20-}; }
  write_draft() {
    boot="" stat="" group="" ticks=""
    { read -r boot <"$5/sys/kernel/random/boot_id"; read -r stat <"$5/$$/stat"; } 2>/dev/null
    case $stat in *") "*) take_fields ${stat##*") "}; esac
    # stop, end and .exit get their space now, in case the run fills the disk.
    mkdir -p -- "$draft" &&
      print_command "$1" >"$draft/cmd" &&
      printf "%s${boot:+\\n}" "$boot" >"$draft/boot" &&
      : >"$draft/out" && echo >"$draft/stop" && echo >"$draft/end" && echo >"$draft/.exit" &&
      { [ -z "$6" ] || printf %s "$6" >"$draft/id"; } &&
      { [ -z "$ticks" ] || printf %s "$ticks" >"$draft/start"; } &&
      case $group in "$$" | "${10}") printf %s "$group" >"$draft/group"; esac &&
      printf %s $$ >"$draft/pid"
  }
  # Renames the draft over an empty claim, so that all of its files appear at once.
  publish() { mv -f -- "$draft" "${dir%/*}/" 2>/dev/null; }

  while [ $tries -lt 40 ]; do
    if [ -s "$dir/pid" ]; then
      read -r holder <"$dir/pid"
      is_same_command "$1" && decline "CLAIMED $holder"
      # Unless the record was removed meanwhile.
      [ -s "$dir/pid" ] && decline CONFLICT
    fi
    [ -d "$draft" ] && [ $tries != 0 ] || write_draft "$@" || decline UNUSABLE
    if mkdir -- "$dir" 2>/dev/null && publish; then
      sync -- "$dir"/* "$dir" "${dir%/*}/" 2>/dev/null || sync
      clean_up
      echo "ADMITTED $$"
      exit 0
    fi
    tries=$((tries + 1))
    [ -d "$dir" ] && [ -x "$dir" ] || [ $tries = 1 ] || decline UNUSABLE
    # A claim with no pid is being filled in. After 3 s its maker is taken for dead, and the
    # record is completed with this pid, which exits: the run is lost, and never started.
    if [ $tries -lt 30 ]; then
      [ -s "$dir/pid" ] || sleep .1 || { sleep 1; tries=$((tries + 5)); }
    elif ! publish && [ ! -s "$dir/pid" ]; then
      [ ! -s "$dir/cmd" ] || is_same_command "$1" || decline CONFLICT
      mv -f -- "$draft/cmd" "$draft/boot" ${ticks:+"$draft/start"} "$draft/pid" "$dir/"
    fi
  done
  decline UNUSABLE
) || exit 0

# Descriptor 9 tells the wrapper and its helpers from the processes of the run.
exec >/dev/null 2>&1 9<"$2/stop"
if [ -n "$8" ]; then (trap "" TERM; exec "$4" -c "$9" msb-kill "$2" "$5" timed-out 200 "$8") & fi

# From here the arguments are COMMAND DIR CGROUP SHELL SHLVL.
set -- "$1" "$2" "$(
  PATH=/usr/bin:/bin:$PATH cgroups=${5%/proc}/sys/fs/cgroup
  [ -w "$cgroups/cgroup.procs" ] && { read -r ticks <"$2/start" || [ -n "$ticks" ]; } &&
    mkdir "$cgroups/msb-run-$$-$ticks" && echo "$cgroups/msb-run-$$-$ticks"
)" "$4" "${11}"
(
  exec </dev/null >>"$2/out" 9<&-
  [ -z "$3" ] || echo 0 >|"$3/cgroup.procs" || :
  (read -r reason <"$2/stop"; [ -z "$reason" ]) || exit 143
  [ "${SHLVL-}${BASH_VERSINFO-}" = "$5" ] || SHLVL=$(($5 - 1))
  exec "$4" -c "$1" 2>&1
) && code=0 || code=$?

# The result.
set +efuC
trap "" TERM
unset IFS
PATH=/usr/bin:/bin:$PATH dir=$2 reason="" killer=""
# Calls off the deadline.
[ "/proc/$!/fd/9" -ef "$dir/stop" ] && kill -USR2 $!
read -r holder <"$dir/pid"
[ "$holder" = $$ ] || exit
# A killed run has not ended until its whole tree has.
while read -r reason killer <"$dir/stop" && [ "${killer:-0}" != 0 ] && kill -0 "$killer"; do
  sleep .02 || sleep 1
done
[ -n "$reason" ] && [ $code = 0 ] && code=143
sync -- "$dir/out" || sync
echo "$code ${reason:-exited}" 1<>"$dir/end"
printf %s $code 1<>"$dir/.exit" && { sync -- "$dir/end" "$dir/.exit"; mv -f -- "$dir/.exit" "$dir/exit"; }
[ -z "$3" ] || rmdir "$3"
'

# SETSID, or an empty string, then the arguments above.
launch() { ${1:+"$1"} "$5" -c "${13}" msb-run "$2" "$3" "$4" "$5" "$6" "$7" "$8" "$9" "${10}" "${11}" "${12}" & }
launch "$(PATH=/usr/bin:/bin:$PATH; command -v setsid)" "$@" | { IFS='' read -r verdict && echo "$verdict"; }
