#!/usr/bin/env bash
# Stops all the workers, and then the masters, even if a host could not be reached.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
refuse_arguments "$@"

status=0
"$scripts/stop-workers.sh" || status=$?
"$scripts/stop-masters.sh" || status=$?
"$scripts/stop-master.sh"
exit "$status"
