#!/usr/bin/env bash
# Stops the master. Running work goes on, and finds the master again when it is back.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
refuse_arguments "$@"

stop_daemon "$(name_here master)"
