# shellcheck shell=sh
# FOLDER... Makes an empty file in the first that can be made, and prints that. The sandbox's user
# does this, so that the file stays theirs and private when root fills it.
umask 077
PATH=/usr/bin:/bin:$PATH
for folder do mkdir "$folder" && true >"$folder/data" && echo "$folder" && exit; done
exit 1
