#!/usr/bin/env bash
# Restarts in place the workers on each host of $HEARTH_HOME/workers, over ssh. Their work runs on.

# shellcheck source=hosts.sh
source "$(dirname "$(readlink -f "$0")")/hosts.sh"
refuse_arguments "$@"

restart_on() {
    run_on "$1" restart-worker.sh
}

list_hosts workers | for_each_line restart_on
