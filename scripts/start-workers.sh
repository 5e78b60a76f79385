#!/usr/bin/env bash
# start-workers.sh [MASTER] [FLAG]...    Starts a worker for each line of $HEARTH_HOME/workers, over ssh.
# MASTER defaults to HEARTH_MASTER, then to the master that runs from this home, then to each host's config file.

# shellcheck source=hosts.sh
source "$(dirname "$(readlink -f "$0")")/hosts.sh"
show_help_if_asked worker "$@"

arguments=("$@")
if [[ ${1:--} == -* ]]; then
    master=$(default_master)
    arguments=(${master:+"$master"} "$@")
fi

start_on() {
    run_on "$1" start-worker.sh "${arguments[@]}" "${@:2}"
}

list_daemons workers | for_each_line start_on
