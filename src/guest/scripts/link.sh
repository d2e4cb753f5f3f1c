# shellcheck shell=sh disable=SC3013
# DEFAULT_DIR HOME. Points the default state folder into HOME, which outlasts a restart.
. ./lib/common.sh
store=$2/${1##*/}
if [ -d "$1" ] && [ ! -h "$1" ]; then
  # Another client made it in this boot. It keeps its runs, and is shown those of earlier boots.
  for run in "$store"/* "$store"/.[0-9a-f]*; do
    [ -f "$run/pid" ] && [ ! -e "$1/${run##*/}" ] && ln -s "$run" "$1/" 2>/dev/null
  done
  echo DIRECTORY
  exit
fi
own "$2" && own "$store" || exit
if [ ! "$1" -ef "$store" ]; then
  # A link to anywhere else came with a snapshot.
  [ ! -h "$1" ] || rm -f "$1"
  ln -s "$store" "${1%/*}/" 2>/dev/null
fi
if [ -d "$1" ] && [ ! -h "$1" ]; then echo DIRECTORY; else echo LINKED; fi
