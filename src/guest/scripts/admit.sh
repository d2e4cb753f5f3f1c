# shellcheck shell=sh disable=SC2016,SC3028
# COMMAND DIR STATE_DIR SHELL PROC [ID COMMAND_FILE KILL_AFTER_CS KILL_SCRIPT]
# The wrapper admits itself, in a session of its own, out of reach of a dropped connection.
# Until the command has ended, variables change only in subshells: it inherits the environment.
set -- "$1" "$2" "$3" "$4" "$5" "${6-}" "${7-}" "${8-}" "${9-}" $$ "${SHLVL-}" '
trap "" HUP
trap : TERM
(
set +efuC
trap "" PIPE
unset IFS
PATH=/usr/bin:/bin:$PATH
umask 077
d=$2 t=$2.$$ f=$7 i=0
n=$t/${d##*/}
end() { rm -rf -- "$t" ${f:+"$f"}; echo "$1"; exit 1; }
text() { if [ -n "$f" ]; then cat <"$f"; else printf %s "$1"; fi; }
same() { [ "$(cat <"$d/cmd"; echo .)" = "$(text "$1"; echo .)" ]; }
fields() { g=${3-} k=${20-}; }
stage() {
b="" l="" g="" k=""
{ read -r b <"$5/sys/kernel/random/boot_id"; read -r l <"$5/$$/stat"; } 2>/dev/null
case $l in *") "*) fields ${l##*") "}; esac
mkdir -p -- "$n" && text "$1" >"$n/cmd" && printf "%s${b:+\\n}" "$b" >"$n/boot" &&
: >"$n/out" && echo >"$n/stop" && echo >"$n/end" && echo >"$n/.exit" &&
{ [ -z "$6" ] || printf %s "$6" >"$n/id"; } &&
{ [ -z "$k" ] || printf %s "$k" >"$n/start"; } &&
case $g in "$$" | "${10}") printf %s "$g" >"$n/group"; esac &&
printf %s $$ >"$n/pid"
}
publish() { mv -f -- "$n" "${d%/*}/" 2>/dev/null; }
while [ $i -lt 40 ]; do
if [ -s "$d/pid" ]; then
read -r p <"$d/pid"
same "$1" && end "CLAIMED $p"
[ -s "$d/pid" ] && end CONFLICT
fi
[ -d "$n" ] && [ $i != 0 ] || stage "$@" || end UNUSABLE
if mkdir -- "$d" 2>/dev/null && publish; then
sync -- "$d"/* "$d" "${d%/*}/" 2>/dev/null || sync
rm -rf -- "$t" ${f:+"$f"}
echo "ADMITTED $$"
exit 0
fi
i=$((i + 1))
[ -d "$d" ] && [ -x "$d" ] || [ $i = 1 ] || end UNUSABLE
if [ $i -lt 30 ]; then
[ -s "$d/pid" ] || sleep .1 || { sleep 1; i=$((i + 5)); }
elif ! publish && [ ! -s "$d/pid" ]; then
[ ! -s "$d/cmd" ] || same "$1" || end CONFLICT
mv -f -- "$n/cmd" "$n/boot" ${k:+"$n/start"} "$n/pid" "$d/"
fi
done
end UNUSABLE
) || exit 0
exec >/dev/null 2>&1 9<"$2/stop"
if [ -n "$8" ]; then (trap "" TERM; exec "$4" -c "$9" msb-kill "$2" "$5" timed-out 200 "$8") & fi
set -- "$1" "$2" "$(
PATH=/usr/bin:/bin:$PATH c=${5%/proc}/sys/fs/cgroup
[ -w "$c/cgroup.procs" ] && { read -r k <"$2/start" || [ -n "$k" ]; } &&
mkdir "$c/msb-run-$$-$k" && echo "$c/msb-run-$$-$k"
)" "$4" "${11}"
(
exec </dev/null >>"$2/out" 9<&-
[ -z "$3" ] || echo 0 >|"$3/cgroup.procs" || :
(read -r w <"$2/stop"; [ -z "$w" ]) || exit 143
[ "${SHLVL-}${BASH_VERSINFO-}" = "$5" ] || SHLVL=$(($5 - 1))
exec "$4" -c "$1" 2>&1
) && c=0 || c=$?
set +efuC
trap "" TERM
unset IFS
PATH=/usr/bin:/bin:$PATH d=$2 w="" k=""
[ "/proc/$!/fd/9" -ef "$d/stop" ] && kill -USR2 $!
read -r p <"$d/pid"
[ "$p" = $$ ] || exit
while read -r w k <"$d/stop" && [ "${k:-0}" != 0 ] && kill -0 "$k"; do sleep .02 || sleep 1; done
[ -n "$w" ] && [ $c = 0 ] && c=143
sync -- "$d/out" || sync
echo "$c ${w:-exited}" 1<>"$d/end"
printf %s $c 1<>"$d/.exit" && { sync -- "$d/end" "$d/.exit"; mv -f -- "$d/.exit" "$d/exit"; }
[ -z "$3" ] || rmdir "$3"
'
launch() { ${1:+"$1"} "$5" -c "${13}" msb-run "$2" "$3" "$4" "$5" "$6" "$7" "$8" "$9" "${10}" "${11}" "${12}" & }
launch "$(PATH=/usr/bin:/bin:$PATH; command -v setsid)" "$@" | { IFS='' read -r v && echo "$v"; }
