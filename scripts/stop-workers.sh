#!/usr/bin/env bash
# Stops the workers on each host of $HEARTH_HOME/workers, over ssh.

# shellcheck source=hosts.sh
source "$(dirname "$(readlink -f "$0")")/hosts.sh"
refuse_arguments "$@"

stop_on() {
    run_on "$1" stop-worker.sh
}

list_hosts workers | for_each_line stop_on
