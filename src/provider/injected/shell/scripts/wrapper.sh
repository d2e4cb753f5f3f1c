# shellcheck shell=sh disable=SC2015,SC2030,SC2031,SC2034,SC2046,SC2086,SC2153,SC2154,SC3013,SC3028
# Admits a run, runs its command and records the result. Its stdout leads to the relay. The command
# inherits this shell, so until it has ended, only `MSB_RUN_*` variables change outside a subshell.
. ./lib/pipe.sh
trap : HUP INT QUIT TERM USR1 USR2 ALRM PIPE
if [ -n "${MSB_RUN_COMMAND+set}" ]; then set -- "$MSB_RUN_COMMAND"; else
  set -- "$(PATH=/usr/bin:/bin:$PATH; cat)"
  case $1 in *"end $MSB_RUN_LAUNCHER") set -- "${1%?"end $MSB_RUN_LAUNCHER"}" ;; *) exit ;; esac
fi
unset MSB_RUN_WRAPPER MSB_RUN_COMMAND
IFS=" " read -r MSB_RUN_PID MSB_RUN_REST </proc/self/stat || MSB_RUN_PID=$(exec "$MSB_RUN_SHELL" -c "echo \$PPID")

# Admission. It prints the verdict, and succeeds only if this wrapper made the claim.
(
  set +efuC
  trap "" HUP PIPE
  unset IFS
  PATH=/usr/bin:/bin:$PATH
  umask 077
  dir=$MSB_RUN_DIR self=$MSB_RUN_PID command_file=$MSB_RUN_FILE cgroups=${MSB_RUN_PROC%/proc}/sys/fs/cgroup cgroup="" tries=0
  draft=$dir.$self/${dir##*/}

  decline() {
    rm -rf -- "$dir.$self" ${command_file:+"$command_file"}
    [ ! -d "$cgroup" ] || rmdir "$cgroup"
    echo "$1"
    exit 1
  }
  print_command() { if [ -n "$command_file" ]; then cat <"$command_file"; else printf %s "$1"; fi; }
  # The dot keeps trailing newlines.
  is_same_command() { [ "$(cat <"$dir/cmd"; echo .)" = "$(print_command "$1"; echo .)" ]; }
  take_fields() { group=${3-} ticks=${20-}; }
  write_draft() {
    boot="" stat="" group="" ticks=""
    { read -r boot <"$MSB_RUN_PROC/sys/kernel/random/boot_id"; read -r stat <"$MSB_RUN_PROC/$self/stat"; } 2>/dev/null
    case $stat in *") "*) take_fields ${stat##*") "}; esac
    [ "$group" = "$MSB_RUN_LAUNCHER" ] || group=""
    [ -z "$ticks" ] || [ ! -w "$cgroups/cgroup.procs" ] || cgroup=$cgroups/msb-run-$self-$ticks
    # Fail point: unstaged
    # One process makes both. The dots keep the mode from the draft.
    mkdir -p ${cgroup:+-m 755} -- "$draft/.." ${cgroup:+"$cgroup"} || [ -d "$draft" ] || return
    # ext4 starts to write a file that was truncated as soon as it is closed, so one commit serves them all.
    for file in cmd boot pid ${ticks:+start} ${MSB_RUN_ID:+id} out; do true >"$draft/$file" || return; done
    print_command "$1" >"$draft/cmd" &&
      printf "%s${boot:+\\n}" "$boot" >"$draft/boot" &&
      echo "$group" >"$draft/group" || return
    # These get their space now, in case the run fills the disk.
    for file in stop relay end .exit ${MSB_RUN_STDERR:+err-relay}; do
      echo >"$draft/$file" || return
    done
    { [ -z "$MSB_RUN_STDERR" ] || true >"$draft/err"; } &&
      { [ -z "$MSB_RUN_ID" ] || printf %s "$MSB_RUN_ID" >"$draft/id"; } &&
      { [ -z "$ticks" ] || printf %s "$ticks" >"$draft/start"; } &&
      printf %s "$self" >"$draft/pid"
  }
  # Renames the draft over an empty claim, so that all of its files appear at once.
  publish() {
    # Fail point: claimed
    mv -f -- "$draft" "${dir%/*}/" 2>/dev/null
  }

  while [ $tries -lt 40 ]; do
    if [ -s "$dir/pid" ]; then
      read -r holder <"$dir/pid"
      is_same_command "$1" && decline "CLAIMED $holder"
      # Unless the record was removed meanwhile.
      [ -s "$dir/pid" ] && decline CONFLICT
    fi
    # The run that won has been removed. A caller who has gone would not learn of a second one.
    [ $tries = 0 ] || [ -d "$dir" ] || kill -0 "$MSB_RUN_LAUNCHER" 2>/dev/null || decline ABSENT
    [ -d "$draft" ] && [ $tries != 0 ] || write_draft "$1" || decline UNUSABLE
    # Fail point: staged
    if mkdir -- "$dir" 2>/dev/null && publish; then
      # Fail point: published
      # The other files mean nothing after a restart, or the same when empty.
      sync -- "$dir/cmd" "$dir/boot" "$dir/pid" ${ticks:+"$dir/start"} ${MSB_RUN_ID:+"$dir/id"} "$dir" "${dir%/*}/" 2>/dev/null || sync
      [ -z "$command_file" ] || rm -f -- "$command_file"
      echo "ADMITTED $self"
      exit 0
    fi
    tries=$((tries + 1))
    [ -d "$dir" ] && [ -x "$dir" ] || [ $tries = 1 ] || decline UNUSABLE
    # Fail point: outrun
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
) >&3 2>&4 || exit 0

# Fail point: answered
exec </dev/null 3>&- 4>&- 5>&1
# Descriptor 9 tells the wrapper and its helpers from the processes of the run.
exec 9<"$MSB_RUN_DIR/stop"
echo admitted || :
if [ -n "$MSB_RUN_STDERR" ]; then
  open_pipe 7 5 || exit
  (exec <&7 5>&- 7<&-; set -- err err-relay; eval "$MSB_RUN_RELAY") &
  exec 7<&-
fi
if [ -n "$MSB_RUN_DEADLINE" ]; then
  (
    exec </dev/null 5>&-
    trap "" HUP TERM USR1 ALRM
    MSB_RUN_KILL="set -- . \"\$MSB_RUN_PROC\" timed-out 200 $MSB_RUN_DEADLINE; $MSB_RUN_KILL"
    CDPATH="" cd -- "$MSB_RUN_DIR" && exec "$MSB_RUN_SHELL" -c "e\v\a\l \"\$MSB_RUN_KILL\""
  ) >/dev/null &
fi

MSB_RUN_CGROUP=""
IFS="" read -r MSB_RUN_CGROUP <"$MSB_RUN_DIR/start" || :
MSB_RUN_CGROUP=${MSB_RUN_PROC%/proc}/sys/fs/cgroup/msb-run-$MSB_RUN_PID-$MSB_RUN_CGROUP
(
  exec 9<&-
  [ ! -d "$MSB_RUN_CGROUP" ] || echo 0 >|"$MSB_RUN_CGROUP/cgroup.procs" || :
  # As under exec, the command leads a session of its own. Its number is noted before the look at
  # `stop`, so that a killer either finds it or is seen.
  [ -n "$MSB_RUN_SETSID" ] && IFS=" " read -r MSB_RUN_PID MSB_RUN_REST </proc/self/stat && echo "$MSB_RUN_PID" 1<>"$MSB_RUN_DIR/group" || :
  MSB_RUN_STOP=""
  read -r MSB_RUN_STOP <"$MSB_RUN_DIR/stop" || :
  [ -z "$MSB_RUN_STOP" ] || exit 143
  [ "${SHLVL-}${BASH_VERSINFO-}" = "$MSB_RUN_SHLVL" ] || SHLVL=$((MSB_RUN_SHLVL - 1))
  [ -z "$MSB_RUN_BASH_ENV" ] || BASH_ENV=$MSB_RUN_BASH_ENV
  set -- ${MSB_RUN_SETSID:+"$MSB_RUN_SETSID"} "$MSB_RUN_SHELL" -c "$1"
  unset MSB_RUN_PID MSB_RUN_REST MSB_RUN_CGROUP MSB_RUN_STOP MSB_RUN_RELAY MSB_RUN_DIR MSB_RUN_SHELL MSB_RUN_PROC MSB_RUN_ID MSB_RUN_FILE \
    MSB_RUN_DEADLINE MSB_RUN_KILL MSB_RUN_LIMIT MSB_RUN_LAUNCHER \
    MSB_RUN_SHLVL MSB_RUN_BASH_ENV MSB_RUN_SETSID MSB_RUN_STDERR
  exec "$@" 2>&5 5>&-
) && code=0 || code=$?

# The result.
set +efuC
trap "" HUP INT QUIT TERM
exec </dev/null 5>&-
umask 077
unset IFS BLOCK_SIZE LS_BLOCK_SIZE
PATH=/usr/bin:/bin:$PATH dir=$MSB_RUN_DIR reason="" killer="" holder="" over_limit="" has_gap=""
# Fail point: ended
# Calls off the deadline.
[ "/proc/$!/fd/9" -ef "$dir/stop" ] && kill -USR2 $!
# The empty staging folder goes only now, when nobody has to wait for that.
leave() { exec rmdir -- "$dir.$MSB_RUN_PID" "$MSB_RUN_CGROUP"; }
read -r holder <"$dir/pid"
[ "$holder" = "$MSB_RUN_PID" ] || leave
read -r now _ </proc/uptime && echo "${now%.*}${now#*.}" >"$dir/ended"

measure() { size=${5:-0}; }
# LOG REPORT. Waits until all that was written so far is in the log. A background child may keep the
# pipe open, so it is enough that the relay sleeps, or has copied more than it and the pipe can hold.
flush_log() {
  enough="" absences=0
  while read -r copier log _ <"$dir/$2" && [ "$copier" != 0 ] && [ "$log" != log-limit ]; do
    stat="" waits_in=""
    read -r stat <"/proc/${copier:-0}/stat"
    case $stat in
      *") S "*)
        read -r waits_in <"/proc/$copier/wchan"
        # A write to a folder of the host sleeps as a read does.
        case $waits_in in request_wait_answer | *fuse*) ;; *) break ;; esac ;;
      *") "[RD]" "*) absences=0 ;;
      *)
        # With no procfs to ask, a relay that lives is given a moment.
        [ $((absences += 1)) -gt 20 ] && [ ! -d /proc/self ] && kill -0 "$copier" && break
        [ $absences -gt 500 ] && echo 0 partial 1<>"$dir/$2" ;;
    esac
    exec >/dev/null
    measure $(ls -dn -- "$dir/$1")
    # The first look has given the relay time enough, as a rule.
    [ -n "$enough" ] || { enough=$((size + 2097152)); continue; }
    [ "$size" -lt "$enough" ] || break
    sleep .01 || sleep 1
  done
  [ "$log" != log-limit ] || over_limit=$log
  [ "$log" = whole ] || has_gap=1
}
flush() { flush_log out relay; [ -z "$MSB_RUN_STDERR" ] || flush_log err err-relay; }
flush
# A killed run has not ended until its whole tree has.
while read -r reason killer <"$dir/stop" && [ "${killer:-0}" != 0 ] && kill -0 "$killer"; do
  # Its pipe ends when it does. The built-in provider's killer has none.
  if [ "/proc/$killer/cwd" -ef "$dir" ] && [ -p "/proc/$killer/fd/6" ]; then read -r _ <"/proc/$killer/fd/6"; else sleep .02 || sleep 1; fi
done
[ -z "$reason" ] || flush
reason=${reason:-$over_limit}
[ -n "$reason" ] && [ $code = 0 ] && code=143
# Fail point: ran
sync -- "$dir/out" ${has_gap:+"$dir/relay"} ${MSB_RUN_STDERR:+"$dir/err" ${has_gap:+"$dir/err-relay"}} || sync
echo "$code ${reason:-exited}" 1<>"$dir/end"
# Fail point: recorded
printf %s $code 1<>"$dir/.exit" && { sync -- "$dir/end" "$dir/.exit"; mv -f -- "$dir/.exit" "$dir/exit"; }
leave
