# shellcheck shell=bash
# Runs on a worker. Arguments: its host, a scratch folder, the submitter's Spark folder, spark.jars, and spark-submit's.
host=$1 scratch=$2
shift 2
texts=()
for text in "$@"; do
  printf -v text %b "$text"
  texts+=("$text")
done
submitter_home=${texts[0]} jars=${texts[1]}

fail() {
  echo "cannot start Spark on $HEARTH_NODE: $1" >&2
  exit 127
}

[[ -n ${SPARK_HOME:-} || -z $submitter_home || ! -d $submitter_home/jars ]] || export SPARK_HOME=$submitter_home
submit=${SPARK_HOME:+$SPARK_HOME/bin/}spark-submit
command -v "$submit" >/dev/null || fail "$submit was not found: install Spark, and set SPARK_HOME for the worker"

plugin=${HEARTH_SPARK_JAR:-}
[[ -z ${HEARTH_FILES:-} || ! -f hearth-spark.jar ]] || plugin=hearth-spark.jar
[[ -n $plugin || -f ${SPARK_HOME:-}/jars/hearth-spark.jar ]] ||
  fail "hearth-spark.jar was not found: put it beside the worker's binary, or set HEARTH_SPARK_JAR for the worker"
jars=$jars${jars:+${plugin:+,}}$plugin

[[ $host != *:* ]] || host=[$host]
properties=$TMPDIR/spark.properties
printf '%sspark.driver.host=%s\n' "$HEARTH_SPARK_PROPERTIES" "$host" >"$properties"
unset HEARTH_SPARK_PROPERTIES
export SPARK_LOCAL_DIRS=$scratch
exec "$submit" --master spark+hearth --deploy-mode client --properties-file "$properties" ${jars:+--jars "$jars"} "${texts[@]:2}"
