#!/usr/bin/env bash
# start-all.sh [FLAG]...    Starts the master here, with these flags, and then any further masters and all the workers.
# Of the flags, the further masters get only --election-timeout.

# shellcheck source=hosts.sh
source "$(dirname "$(readlink -f "$0")")/hosts.sh"
show_help_if_asked master "$@"

# A master whose state folder was wiped starts alone, and exits only once the others have elected a leader.
await_place_among_masters() {
    local address=$1 name binary listing deadline=$((SECONDS + ${HEARTH_START_TIMEOUT:-20}))
    name=$(name_here master) binary=$(find_binary)
    while running_pid "$name" >/dev/null && ((SECONDS < deadline)); do
        listing=$("$binary" masters --master "$address" 2>/dev/null) || listing=
        if [[ $listing =~ \ "${address#hearth://}"\ +(leader|follower) && $listing == *follower* ]]; then
            return
        fi
        sleep 0.1
    done
    local log=$HEARTH_HOME/logs/$name.log
    { echo "error: the master here has no place among the others. The end of $log:" && tail -n 10 "$log"; } >&2
    return 1
}

shared_flags=()
if [[ " $* " =~ \ --election-timeout[\ =]([^\ ]+) ]]; then
    shared_flags=(--election-timeout "${BASH_REMATCH[1]}")
fi

"$scripts/start-master.sh" "$@"
first=$(HEARTH_MASTER='' default_master)
status=0
HEARTH_MASTER='' "$scripts/start-masters.sh" "${shared_flags[@]}" || status=$?
if ((status == 0)) && [[ -n $(list_daemons masters) ]]; then
    await_place_among_masters "$first" || status=$?
fi
HEARTH_MASTER='' "$scripts/start-workers.sh"
exit "$status"
