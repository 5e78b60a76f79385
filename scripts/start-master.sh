#!/usr/bin/env bash
# start-master.sh [FLAG]...    Starts the master in the background, with the flags of `hearth master`.
# For one more on this machine, give it --join, and a --state-dir, --port and --webui-port of its own.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
show_help_if_asked master "$@"

name=$(name_here master)
if [[ " $* " =~ \ --join[\ =] && " $* " =~ \ --state-dir[\ =]([^\ ]+) ]]; then
    read -r checksum _ < <(cksum <<<"${BASH_REMATCH[1]}")
    name+=+$checksum
fi
start_daemon "$name" master "$@"
