# shellcheck shell=sh
unset MSB_RUN_PIPELINE
# Both sides run in the foreground, since `&` would leave INT and QUIT ignored for good.
(eval "$MSB_RUN_WRAPPER") | (set -- out relay; unset MSB_RUN_WRAPPER MSB_RUN_COMMAND; eval "$MSB_RUN_RELAY")
