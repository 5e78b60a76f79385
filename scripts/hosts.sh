# shellcheck shell=bash
# Runs a script on each host of $HEARTH_HOME/workers, or of $HEARTH_HOME/masters. The other scripts source this file.

# shellcheck source=daemon.sh
source "$(dirname "${BASH_SOURCE[0]}")/daemon.sh"

readonly hosts_at_once=32
# It never asks, and gives up on a host that is silent from the start or falls silent later.
readonly default_ssh='ssh -o BatchMode=yes -o ConnectTimeout=10 -o ServerAliveInterval=10'

# list_daemons workers|masters    One line a daemon: its host, then any flags of its own.
# With no file, there is a worker on this machine alone, and no further master.
list_daemons() {
    if [[ -e $HEARTH_HOME/$1 ]]; then
        sed -E '1s/^\xEF\xBB\xBF//; s/\r/\n/g' "$HEARTH_HOME/$1" | sed -E 's/(^|\s)#.*//; /^\s*$/d'
    elif [[ $1 == workers ]]; then
        echo localhost
    fi
}

list_hosts() {
    list_daemons "$1" | awk '!seen[$1]++ { print $1 }'
}

# Prints HEARTH_MASTER, or else the address of the master that started last from this home.
default_master() {
    echo "${HEARTH_MASTER:-$(grep -so 'hearth://[^"]*' "$HEARTH_HOME/run/master.json" || true)}"
}

# Quoted for any POSIX shell.
quote() {
    local word
    for word; do printf "'%s' " "${word//\'/\'\\\'\'}"; done
}

# run_on HOST SCRIPT [ARGUMENT]...    The scripts and the home have the same paths on every host.
run_on() {
    local target=$1 script=$scripts/$2 ssh name settings=()
    shift 2
    if [[ $target == localhost && -z ${HEARTH_SSH:-} ]]; then
        "$script" "$@"
    else
        for name in HEARTH_{HOME,BIN,START_TIMEOUT,STOP_TIMEOUT}; do
            [[ -z ${!name:-} ]] || settings+=("$name=${!name}")
        done
        read -ra ssh <<<"${HEARTH_SSH:-$default_ssh}"
        "${ssh[@]}" "$target" "$(quote env "${settings[@]}" "$script" "$@")"
    fi
}

# Calls ACTION HOST [FLAG]... for each line of standard input. One host that fails does not stop the others.
for_each_line() {
    local action=$1 words line pids=() hosts=() awaited=0 failed=()
    while read -ra words || ((${#words[@]})); do
        [[ ${words[0]} != -* ]] || fail "a line in the list of hosts starts with ${words[0]}, and not with a host"
        "$action" "${words[@]}" </dev/null 2>&1 | while IFS= read -r line; do echo "${words[0]}: $line"; done &
        pids+=($!) hosts+=("${words[0]}")
        await_all_but $((hosts_at_once - 1))
    done
    await_all_but 0
    ((${#failed[@]} == 0)) || { echo "error: that failed on ${#failed[@]} of the hosts: ${failed[*]}" >&2 && exit 1; }
}

# Waits for the oldest actions of the for_each_line that calls it.
await_all_but() {
    for (( ; ${#pids[@]} - awaited > $1; ++awaited)); do
        wait "${pids[awaited]}" || failed+=("${hosts[awaited]}")
    done
}
