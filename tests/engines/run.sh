#!/usr/bin/env bash
# run.sh [PYTEST ARGUMENT]...    Tests Spark, Dask, Snakemake and the Python client on real daemons, on loopback.
# Needs python3, a JDK (17 or later), curl, openssl and 3 GB of disk.
#   HEARTH_BIN     the binary to test; by default a debug build is made
#   ENGINES_VENV   a virtual environment for Spark 4, Dask and the tools, made if it is missing
#   SPARK35_VENV   likewise, for Spark 3.5
#   AIRFLOW_VENV   likewise, for Airflow
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ -z ${HEARTH_BIN:-} ]]; then
  cargo build --locked
  HEARTH_BIN=${CARGO_TARGET_DIR:-target}/debug/hearth
fi
HEARTH_BIN=$(realpath "$HEARTH_BIN")
ENGINES_VENV=$(realpath -ms "${ENGINES_VENV:-target/engines-venv}")
SPARK35_VENV=$(realpath -ms "${SPARK35_VENV:-target/spark35-venv}")
AIRFLOW_VENV=$(realpath -ms "${AIRFLOW_VENV:-target/airflow-venv}")

install() {
  [[ -x $1/bin/pip ]] || python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}
install "$ENGINES_VENV" 'pyspark[sql]==4.*' pytest ruff mypy './client/python[dask]' \
  snakemake snakemake-executor-plugin-cluster-generic
install "$SPARK35_VENV" 'pyspark==3.5.*'
install "$AIRFLOW_VENV" apache-airflow-providers-apache-spark

unset SPARK_HOME
export PATH=$ENGINES_VENV/bin:$PATH
ruff check client/python tests/engines
ruff format --check client/python tests/engines
mypy client/python/src tests/engines

HEARTH_SPARK_JAR=$(client/spark/build.sh)
export HEARTH_BIN HEARTH_SPARK_JAR SPARK35_VENV AIRFLOW_VENV
exec pytest tests/engines "$@"
