# shellcheck shell=bash
# Runs a script on each host of $HEARTH_HOME/workers. The other scripts source this file.

# shellcheck source=daemon.sh
source "$(dirname "${BASH_SOURCE[0]}")/daemon.sh"

readonly hosts_at_once=32

# One line a worker: its host, then any flags of its own. With no file, this machine alone.
list_workers() {
    if [[ -e $HEARTH_HOME/workers ]]; then
        sed -E '1s/^\xEF\xBB\xBF//; s/\r/\n/g' "$HEARTH_HOME/workers" | sed -E 's/(^|\s)#.*//; /^\s*$/d'
    else
        echo localhost
    fi
}

# Quoted for any POSIX shell.
quote() {
    local word
    for word; do printf "'%s' " "${word//\'/\'\\\'\'}"; done
}

# run_on HOST SCRIPT [ARGUMENT]...    The scripts and the home have the same paths on every host.
run_on() {
    local target=$1 script=$scripts/$2 ssh
    shift 2
    if [[ $target == localhost && -z ${HEARTH_SSH:-} ]]; then
        "$script" "$@"
    else
        read -ra ssh <<<"${HEARTH_SSH:-ssh -o BatchMode=yes -o ConnectTimeout=10}"
        "${ssh[@]}" "$target" \
            "$(quote env "HEARTH_HOME=$HEARTH_HOME" ${HEARTH_BIN:+"HEARTH_BIN=$HEARTH_BIN"} "$script" "$@")"
    fi
}

# Calls ACTION HOST [FLAG]... for each line of standard input. One host that fails does not stop the others.
for_each_line() {
    local action=$1 words line pids=() failures=0 pid
    while read -ra words || ((${#words[@]})); do
        [[ ${words[0]} != -* ]] || fail "$HEARTH_HOME/workers: a line starts with ${words[0]}, and not with a host"
        "$action" "${words[@]}" </dev/null 2>&1 | while IFS= read -r line; do echo "${words[0]}: $line"; done &
        pids+=($!)
        if ((${#pids[@]} == hosts_at_once)); then
            wait "${pids[0]}" || ((++failures))
            pids=("${pids[@]:1}")
        fi
    done
    for pid in "${pids[@]}"; do wait "$pid" || ((++failures)); done
    ((failures == 0)) || { echo "error: that failed on $failures of the hosts" >&2 && exit 1; }
}
