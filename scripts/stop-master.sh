#!/usr/bin/env bash
# Stops the masters that start-master.sh started on this machine. Running work goes on, and finds the next master.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
refuse_arguments "$@"

for file in "$HEARTH_HOME/run/$(name_here master)"+*.pid; do
    [[ ! -e $file ]] || stop_daemon "$(basename "$file" .pid)"
done
stop_daemon "$(name_here master)"
