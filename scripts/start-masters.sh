#!/usr/bin/env bash
# start-masters.sh [MASTER] [FLAG]...    Starts a further master for each line of $HEARTH_HOME/masters, over ssh.
# They join MASTER, which defaults to HEARTH_MASTER, and then to the master that runs from this home.

# shellcheck source=hosts.sh
source "$(dirname "$(readlink -f "$0")")/hosts.sh"
show_help_if_asked master "$@"

master=$(default_master)
if [[ ${1:--} != -* ]]; then
    master=$1
    shift
fi
[[ -n $master ]] || fail "no master runs from $HEARTH_HOME: start one with start-master.sh, or name one"
flags=("$@")

start_on() {
    run_on "$1" start-master.sh --join "$master" "${flags[@]}" "${@:2}"
}

list_daemons masters | for_each_line start_on
