#!/usr/bin/env bash
# Stops the masters on each host of $HEARTH_HOME/masters, over ssh.

# shellcheck source=hosts.sh
source "$(dirname "$(readlink -f "$0")")/hosts.sh"
refuse_arguments "$@"

stop_on() {
    run_on "$1" stop-master.sh
}

list_hosts masters | for_each_line stop_on
