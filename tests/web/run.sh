#!/usr/bin/env bash
# run.sh [PYTEST ARGUMENT]...    Tests the page in Chromium, HTTPS, the API with schemathesis, the metrics with promtool.
# Needs chromium, promtool, openssl and the Python packages of requirements.txt on PATH.
#   HEARTH_BIN   the binary to test; by default a debug build is made
#   CHROMIUM     the browser, if it is not `chromium`
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ -z ${HEARTH_BIN:-} ]]; then
    cargo build --locked
    HEARTH_BIN=${CARGO_TARGET_DIR:-target}/debug/hearth
fi
HEARTH_BIN=$(realpath "$HEARTH_BIN")
export HEARTH_BIN
exec pytest --verbose -p no:cacheprovider tests/web "$@"
