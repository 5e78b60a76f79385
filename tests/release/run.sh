#!/usr/bin/env bash
# Checks the two ways to install: the release archive, and `cargo install` from git.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
unset "${!HEARTH_@}"

outside=$(mktemp -d)
export HEARTH_HOME=$outside/home
trap '"$repository/scripts/stop-all.sh" >/dev/null; rm -rf "$outside"' EXIT
cd "$outside"
tar -xzf "$("$repository/scripts/package.sh")"
release=$(echo "$outside"/hearth-*)

# word_count BINARY
word_count() {
    "$1" submit "$release/examples/wordcount/job.toml" >counted
    grep -qE '^[a-z]+ +[0-9]+ #+$' counted
    [[ -e expected ]] || cp counted expected
    cmp counted expected
}

# on_daemons BINARY
on_daemons() {
    "$release/scripts/start-master.sh" --port 0 --webui-port 0
    "$release/scripts/start-worker.sh" --port 0
    word_count "$1"
    [[ $("$1" status wordcount --json) == *'"finished"'* ]]
    "$release/scripts/stop-all.sh"
}

word_count "$release/bin/hearth"
on_daemons "$release/bin/hearth"
for file in systemd/hearth-{master,worker}.service completions/hearth.bash conf/hearth.toml prometheus/alerts.yml; do
    [[ -s $release/$file ]]
done
"$release/bin/hearth" queues --file "$release/conf/queues.toml"

rm "$release/bin/hearth"
# A repository of its own, so that it does not matter how this checkout was cloned.
git init --quiet --initial-branch main source
git -C "$repository" archive HEAD | tar -x -C source
git -C source add --all --force
git -C source -c user.name=test -c user.email=test@localhost commit --quiet --message "A copy of HEAD"
target=${CARGO_TARGET_DIR:-$repository/target}
# Cargo takes a crate from git for unchanging, and would use an earlier release build of Hearth's own.
cargo clean --quiet --release --workspace --manifest-path "$repository/Cargo.toml" --target-dir "$target"
cargo install --locked --git "file://$outside/source" --root "$outside/cargo" --target-dir "$target" hearth
export PATH=$outside/cargo/bin:$PATH
word_count hearth
on_daemons hearth
echo "Both installations run the word count."
