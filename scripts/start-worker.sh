#!/usr/bin/env bash
# start-worker.sh MASTER [FLAG]...    Starts a worker in the background, with the flags of `hearth worker`.
# Each worker of this machine is known by its node. For one more, give it another --node and --port.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
show_help_if_asked worker "$@"

node=$(list_flags "$@" | sed -n 's/^--node //p' | tail -n 1)
node=${node:-${HEARTH_WORKER_NODE:-}}
read -r checksum _ < <(cksum <<<"$node")
name=$(name_here worker)-$checksum
# A worker may have that node from its config file or its machine's name.
for other in $(workers_here); do
    if [[ -n $node && $(node_of "$other") == "$node" ]] && running_pid "$other" >/dev/null; then
        name=$other
    fi
done
start_daemon "$name" worker "$@"
