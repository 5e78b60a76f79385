#!/usr/bin/env bash
# start-master.sh [FLAG]...    Starts the master in the background, with the flags of `hearth master`.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
show_help_if_asked master "$@"

start_daemon "$(name_here master)" master "$@"
