#!/usr/bin/env bash
# Usage: fuzz/run.sh [SECONDS [TARGET...]]
# Fuzzes each target for that long, and stops at the first finding.
set -euo pipefail
cd "$(dirname "$0")"

seconds=${1:-90}
targets=("${@:2}")
((${#targets[@]})) || targets=(credential frame job_file queue_file)

seed() {
    mkdir -p corpus/{credential,frame,job_file,queue_file} findings
    head -c 512 /dev/zero >corpus/credential/no-damage
    local job
    for job in ../examples/*/job.toml; do
        cp "$job" "corpus/job_file/$(basename "$(dirname "$job")")"
    done
    cp ../master/src/queue_file/samples/* ../packaging/queues.toml corpus/queue_file/
}

# libFuzzer cannot see into string comparisons, so it is given the words that the readers and the manual quote.
dictionary() {
    local quote='["`]'
    grep -rhoE "${quote}[A-Za-z_.:-]{2,40}$quote" ../client/src/job ../master/src/queue_file ../docs/job-file.md |
        tr '`' '"' | sort -u
}

# The versions that Hearth is built with.
[[ Cargo.lock -nt ../Cargo.lock ]] || cp ../Cargo.lock .
RUSTC_WRAPPER=$PWD/instrument.sh cargo build --target-dir target
seed
dictionary >corpus/words
for target in "${targets[@]}"; do
    "target/debug/$target" "corpus/$target" -dict=corpus/words -max_total_time="$seconds" -timeout=10 \
        -artifact_prefix="findings/$target-" -print_final_stats=1 -print_funcs=0 -verbosity=0
done
