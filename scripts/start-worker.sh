#!/usr/bin/env bash
# start-worker.sh MASTER [FLAG]...    Starts a worker in the background, with the flags of `hearth worker`.
# Each worker of this machine is known by its node. For one more, give it another --node and --port.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
show_help_if_asked worker "$@"

node=$(list_flags "$@" | sed -n 's/^--node //p' | tail -n 1)
read -r checksum _ < <(cksum <<<"${node:-${HEARTH_WORKER_NODE:-}}")
start_daemon "$(name_here worker)-$checksum" worker "$@"
