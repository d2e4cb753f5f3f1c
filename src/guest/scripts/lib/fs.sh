# shellcheck shell=sh
# For the scripts of `runtime.fs`. They run as the user, so the kernel decides what is allowed. Paths
# are absolute. A failure is told by the first line of stderr that ends in an errno's name or text.
set +efuC
PATH=/usr/bin:/bin:$PATH
fail() { echo ": $1" >&2; exit 1; }
exists() { [ -e "$1" ] || [ -h "$1" ]; }
is_folder() { [ -d "$1" ] && [ ! -h "$1" ]; }
# Fails with the reason that a path leads nowhere. A shell's own words blur ENOENT and ENOTDIR.
explain() { ls -Ldn "$1" >/dev/null; exit 1; }
need() { [ -e "$1" ] || explain "$1"; }
need_name() { exists "$1" || { ls -dn "$1" >/dev/null; exit 1; }; }
# For an exclusive open, which a shell does only if it finds nothing or a regular file.
need_new() { case $1 in */) ;; *) ! exists "$1" || fail EEXIST; set -C ;; esac; }
# Sets `bare` to the path without its final slashes.
trim() { bare=${1%"${1##*[!/]}"}; bare=${bare:-/}; }
# Makes what is created from here on get no more than this mode.
limit_mode() { umask "$(printf %o $(($(umask) | ~$1 & 0777)))"; }
# Opening a FIFO would wait for its other end.
refuse_fifo() { [ ! -p "$1" ] || fail ENXIO; }
# The second slash hides a path such as /dev/tcp from bash.
open_to_read() { refuse_fifo "$1"; command exec 3<"/$1" || explain "$1"; }
