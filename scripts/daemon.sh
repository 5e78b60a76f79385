# shellcheck shell=bash
# Starts and stops one daemon of this machine. The other scripts source this file.

set -euo pipefail

scripts=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)
HEARTH_HOME=$(realpath -m "${HEARTH_HOME:-$HOME/.hearth}")
export HEARTH_HOME

fail() {
    echo "error: $*" >&2
    exit 2
}

# So that `stop-all.sh --help` stops nothing. Prints the comment at the head of the script.
show_own_help_if_asked() {
    [[ ${1:-} == --help || ${1:-} == -h ]] || return 0
    sed -n '2s/^# //p' "$0"
    exit
}

refuse_arguments() {
    show_own_help_if_asked "$@"
    (($# == 0)) || fail "${0##*/} takes no arguments"
}

# A start script's help is its daemon's.
show_help_if_asked() {
    local role=$1 argument binary
    for argument; do
        if [[ $argument == --help || $argument == -h ]]; then
            binary=$(find_binary)
            sed -n '2,/^$/s/^# //p' "$0"
            exec "$binary" "$role" --help
        fi
    done
}

find_binary() {
    if [[ -n ${HEARTH_BIN:-} ]]; then
        command -v "$HEARTH_BIN" || fail "HEARTH_BIN names $HEARTH_BIN, which is not a program"
        return
    fi
    local builds=${CARGO_TARGET_DIR:-$scripts/../target} candidate
    for candidate in "$scripts"/{,../,../bin/}hearth "$builds"/{release,debug}/hearth; do
        if [[ -f $candidate && -x $candidate ]]; then
            realpath "$candidate"
            return
        fi
    done
    command -v hearth || fail "cannot find hearth: run 'cargo build --release', or set HEARTH_BIN"
}

# Prints a live process's pid, start time and boot, which together are never reused.
identify() {
    local stat fields
    { stat=$(<"/proc/$1/stat"); } 2>/dev/null || return 1
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[0]} != Z ]] && echo "$1 ${fields[19]} $(</proc/sys/kernel/random/boot_id)"
}

# A daemon's files are named after its host, since several hosts may share one home.
name_here() {
    echo "$1-$(uname -n)"
}

# Prints the pid of the daemon of this name, if it runs.
running_pid() {
    local pid
    [[ -s $HEARTH_HOME/run/$1.pid && -s $HEARTH_HOME/run/$1.identity ]] || return 1
    pid=$(<"$HEARTH_HOME/run/$1.pid")
    [[ $(identify "$pid") == "$(<"$HEARTH_HOME/run/$1.identity")" ]] && echo "$pid"
}

forget() {
    rm -f "$HEARTH_HOME/run/$1".{pid,identity,node}
}

# Prints each flag with its value on a line, in an order that is the same for the same settings. The master's address
# is left out, and so is --join, since that of any master finds the same cluster.
list_flags() {
    local word last=
    for word; do
        if [[ $word == --* ]]; then
            printf '\n%s' "${word/=/ }"
        elif [[ $last == --* && $last != *=* ]]; then
            printf ' %s' "$word"
        fi
        last=$word
    done | sed '1d; /^--join /d' | sort --stable --key=1,1
}

# Prints the node of the worker of this name.
node_of() {
    cat "$HEARTH_HOME/run/$1.node" 2>/dev/null || true
}

# report_running NAME ROLE PID [ARGUMENT]...    Fails if that process was started with other flags.
report_running() {
    local name=$1 role=$2 pid=$3 words has given stop=stop-master.sh
    shift 3
    mapfile -d '' words <"/proc/$pid/cmdline"
    # start_daemon puts four words before the user's.
    has=$(list_flags "${words[@]:4}") given=$(list_flags "$@")
    if [[ $given == "$has" || -z $given ]]; then
        echo "The $role is running already, as process $pid${has:+, with ${has//$'\n'/ }}."
        return
    fi
    [[ $role == master ]] || stop="stop-worker.sh $(printf %q "$(node_of "$name")")"
    has=${has:-no flags}
    {
        echo "error: the $role is running already, as process $pid, with other flags. Nothing has changed."
        echo "  it has: ${has//$'\n'/ }"
        echo "  given:  ${given//$'\n'/ }"
        echo "To apply them, run $stop on the machine $(uname -n), and start it again."
        [[ $role == master ]] || echo "That ends its work, so drain it first. For one more worker, give another --node."
    } >&2
    exit 2
}

# start_daemon NAME master|worker [ARGUMENT]...
start_daemon() {
    local name=$1 role=$2 binary pid
    shift 2
    binary=$(find_binary)
    (umask 077 && mkdir -p "$HEARTH_HOME"/{run,logs})
    exec 9>"$HEARTH_HOME/run/$name.lock"
    flock 9
    if pid=$(running_pid "$name"); then
        report_running "$name" "$role" "$pid" "$@"
        return
    fi

    local log=$HEARTH_HOME/logs/$name.log
    [[ ! -s $log ]] || mv "$log" "$log.1"
    : >>"$log"
    local command=("$binary" "$role" --log-file "$log" "$@")
    setsid "${command[@]}" </dev/null >>"$log" 2>&1 9>&- &
    pid=$!
    echo "$pid" >"$HEARTH_HOME/run/$name.pid"
    identify "$pid" >"$HEARTH_HOME/run/$name.identity" || true
    await_ready "$name" "$role" "$pid" "$log"
}

await_ready() {
    local name=$1 role=$2 pid=$3 log=$4 patience=${HEARTH_START_TIMEOUT:-20} status=0
    local deadline=$((SECONDS + patience)) problem="did not start" advice=
    until grep -q "^The $role is ready" "$log"; do
        if ! running_pid "$name" >/dev/null; then
            wait "$pid" || status=$?
        elif ((SECONDS >= deadline)); then
            problem="was not ready after ${patience}s, and is stopped again" status=3
            [[ $role != worker ]] || advice="If it cannot reach the master, check the master's --host and --advertise."
            stop_daemon "$name" >/dev/null
        else
            sleep 0.02
            continue
        fi
        forget "$name"
        { echo "error: the $role $problem. The end of $log:" && tail -n 10 "$log"; } >&2
        [[ -z $advice ]] || echo "$advice" >&2
        exit $((status ? status : 1))
    done
    # The worker says which node it is, since that may come from its config file or its machine's name.
    [[ $role != worker ]] || sed -n 's/^  node:     //p' "$log" >"$HEARTH_HOME/run/$name.node"
    grep -E "^(The $role is ready|  (web page|Spark|node):)" "$log"
    grep -E '^\[[^]]* WARN *\]' "$log" >&2 || true
    echo "  log:      $log"
}

# A worker takes TERM as a short drain, so this can take that long.
stop_daemon() {
    local name=$1 pid deadline=$((SECONDS + ${HEARTH_STOP_TIMEOUT:-60}))
    if pid=$(running_pid "$name"); then
        kill -TERM "$pid"
        while running_pid "$name" >/dev/null; do
            ((SECONDS < deadline)) || kill -KILL "$pid" 2>/dev/null || true
            sleep 0.02
        done
        echo "Stopped the ${name%%-*} (process $pid)."
    else
        echo "The ${name%%-*} is not running."
    fi
    forget "$name"
}

# Prints the name of each worker that start-worker.sh started on this machine.
workers_here() {
    local file name
    for file in "$HEARTH_HOME"/run/worker-*.pid; do
        name=$(basename "$file" .pid)
        [[ ${name%-*} != "$(name_here worker)" ]] || echo "$name"
    done
}
