#!/usr/bin/env bash
# Builds the release archive under target/, and prints its path.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
cargo build --profile dist --locked >&2
binary=$target/dist/hearth
name=$("$binary" --version | tr ' ' -)-$(uname -m)-linux

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
root=$staging/$name
mkdir -p "$root"/{bin,conf,completions}

cp "$binary" "$root/bin/"
git ls-files -z README.md CHANGELOG.md LICENSE docs examples scripts client/python ':!scripts/package.sh' |
    xargs -0 cp --parents -t "$root"
cp packaging/{hearth.toml,masters,queues.toml,workers} "$root/conf/"
cp -r packaging/systemd "$root/"
install -D -m 644 packaging/prometheus/alerts.yml "$root/prometheus/alerts.yml"
"$binary" completions bash >"$root/completions/hearth.bash"
"$binary" completions zsh >"$root/completions/_hearth"
"$binary" completions fish >"$root/completions/hearth.fish"

if client/spark/build.sh >&2; then
    install -D -m 644 target/hearth-spark.jar "$root/lib/hearth-spark.jar"
else
    echo "warning: the archive has no Spark plugin, which needs javac and Spark's jars" >&2
fi

tar -czf "$target/$name.tar.gz" --owner=0 --group=0 -C "$staging" "$name"
echo "$target/$name.tar.gz"
