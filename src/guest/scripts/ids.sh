# shellcheck shell=sh
# Prints this user's uid and gid. Builtins only, since an image need not have `id`.
unset IFS
while read -r key id _; do
  case $key in Uid: | Gid:) echo "$id" ;; esac
done </proc/self/status
