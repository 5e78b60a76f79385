#!/usr/bin/env bash
# stop-worker.sh [NODE]    Stops the workers that start-worker.sh started on this machine, or only that of NODE.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
show_own_help_if_asked "$@"
(($# <= 1)) || fail "${0##*/} takes one node, or none for all workers"

others=
for name in $(workers_here); do
    if (($# == 0)) || [[ $(node_of "$name") == "$1" ]]; then
        stop_daemon "$name" &
    elif running_pid "$name" >/dev/null; then
        others+=${others:+, }$(node_of "$name")
    fi
done
if [[ -z ${!:-} ]]; then
    [[ -z $others ]] || fail "no worker of this machine has the node '$1'. Those that run have: $others"
    echo "No worker is running."
fi
wait
