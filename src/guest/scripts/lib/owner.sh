# shellcheck shell=sh disable=SC3067
# A client that names the record runs the script again as the record's owner, if that is someone else.
[ ! -d "${MSB_RECORD-}" ] || [ -O "$MSB_RECORD" ] || exit 77
