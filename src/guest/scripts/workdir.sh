# shellcheck shell=sh
pwd
