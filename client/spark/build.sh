#!/usr/bin/env bash
# Builds the Spark plugin against $SPARK_HOME, or else the pyspark that python3 can import.
# Usage: build.sh [JAR]     The default is target/hearth-spark.jar in the checkout.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
output=${1:-$(cd "$here/../.." && pwd)/target/hearth-spark.jar}

fail() {
  echo "build.sh: $1" >&2
  exit 2
}

command -v javac >/dev/null || fail "javac is not on PATH: install a JDK, 17 or later for Spark 4"
find_pyspark='import importlib.util as u; print(u.find_spec("pyspark").submodule_search_locations[0])'
spark_home=${SPARK_HOME:-$(python3 -c "$find_pyspark" 2>/dev/null || true)}
[[ -n $spark_home ]] || fail "Spark was not found: set SPARK_HOME, or run: pip install pyspark"
compgen -G "$spark_home/jars/spark-core_*.jar" >/dev/null ||
  fail "$spark_home/jars holds no spark-core jar: point SPARK_HOME at a Spark installation"

classes=$(mktemp -d)
trap 'rm -rf "$classes"' EXIT
# -path: the manifests of Spark's jars name other jars, which Spark does not ship.
javac -Xlint:all,-path -Werror -proc:none --release 11 -encoding UTF-8 \
  -cp "$spark_home/jars/*" -d "$classes" "$here"/src/hearth/spark/*.java
cp -R "$here/resources/." "$classes"
mkdir -p "$(dirname "$output")"
jar --create --file "$output" -C "$classes" .
echo "$output"
