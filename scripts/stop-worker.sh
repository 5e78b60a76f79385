#!/usr/bin/env bash
# Stops the workers that start-worker.sh started on this machine.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
refuse_arguments "$@"

for file in "$HEARTH_HOME"/run/worker-*.pid; do
    name=$(basename "$file" .pid)
    if [[ ${name%-*} == "$(name_here worker)" ]]; then
        stop_daemon "$name" &
    fi
done
[[ -n ${!:-} ]] || echo "No worker is running."
wait
