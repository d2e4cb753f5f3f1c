# shellcheck shell=sh disable=SC2016
# CALL FOLDER [ARGUMENT...]. What a copy of a folder does faster in the guest than by requests. It
# runs as root.
set +efuC
PATH=/usr/bin:/bin:$PATH
call=$1 folder=$2
shift 2
# Archives pass through memory, which is quicker than the disk.
archives=/dev/shm/${folder##*/}
# DESTINATION. Undoes a switch that is half made, and removes the work folder.
settle() {
  [ ! -d "$folder/old" ] || [ -e "$1" ] || mv "$folder/old" "$1" || return
  rm -rf "$folder" "$archives"
}
case $call in
  survey) # [TEST...], for the folders that are not to be entered.
    cd "$folder" || exit
    {
      # A process's entry in /proc is stamped by the clock that stamps files.
      stat -c '%Z %z' /proc/self/ &&
        find . -xdev -exec sh -c 'stat -c "%f %s %u %g %X %Y %d %i|%Z %z|%n//" "$@" || echo failed' sh {} + "$@" &&
        echo end
    } | gzip -1 ;;
  digest) cd "$folder" && exec sha256sum "$@" ;;
  unpack) # ARCHIVE
    exec <"$1"
    rm -f "$1"
    cd "$folder" && exec tar -xmpf - --numeric-owner ;;
  pack) # SCRATCH BLOCKS PATH... It holds the archive, which has no name, until it is killed.
    cd "$folder" || exit
    umask 077
    set -C
    exec 3>"$1"
    rm -f "$1"
    ulimit -f "$2"
    shift 2
    tar -cf - --no-recursion --numeric-owner "$@" >&3 && echo $$ && read -r _ ;;
  hold) echo $$; read -r _ ;;
  guard) # PID DESTINATION. The agent kills only a command that is running, so the guard outlasts the
    # caller. It wakes when the agent closes the stdin of PID, which it does kill.
    exec 3<"/proc/$1/fd/0"
    # The second time is for what the caller's last commands did as they were killed.
    { read -r _ <&3; settle "$2"; sleep 1; settle "$2"; } >/dev/null 2>&1 & ;;
  make) mkdir -m 700 "$folder" "$folder/unpacked" && if command -v tar; then mkdir -m 700 "$archives" || :; fi ;;
  identify) exec ls -Ldi "$folder" ;;
  clone) # DESTINATION INODE
    cp -al "$1" "$folder/new"
    status=$? now=$(ls -Ldi "$1")
    now=${now#"${now%%[0-9]*}"}
    [ "${now%% *}" = "$2" ] || { echo "another upload has replaced it meanwhile" >&2; exit 1; }
    exit $status ;;
  settle) settle "$1" ;;
esac
