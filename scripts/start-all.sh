#!/usr/bin/env bash
# start-all.sh [FLAG]...    Starts the master here, with these flags, and then any further masters and all the workers.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
show_help_if_asked master "$@"

"$scripts/start-master.sh" "$@"
status=0
HEARTH_MASTER='' "$scripts/start-masters.sh" || status=$?
HEARTH_MASTER='' "$scripts/start-workers.sh"
exit "$status"
