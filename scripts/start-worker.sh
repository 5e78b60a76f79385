#!/usr/bin/env bash
# start-worker.sh MASTER [FLAG]...    Starts a worker in the background, with the flags of `hearth worker`.
# The same flags name the same worker. For one more on this machine, give it another --node and --port.

# shellcheck source=daemon.sh
source "$(dirname "$(readlink -f "$0")")/daemon.sh"
show_help_if_asked worker "$@"

# The address is no part of the name, since that of any master finds the same cluster.
flags=("$@")
[[ ${1:--} == -* ]] || flags=("${@:2}")
read -r checksum _ < <(printf '%s\0' "${flags[@]}" | cksum)
start_daemon "$(name_here worker)-$checksum" worker "$@"
