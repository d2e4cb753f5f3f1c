# shellcheck shell=sh
# Both sides run in the foreground, since `&` would leave INT and QUIT ignored for good.
exec "$MSB_RUN_SHELL" -c "e\v\a\l \"\$MSB_RUN_WRAPPER\"" | (set -- out relay; eval "$MSB_RUN_RELAY")
