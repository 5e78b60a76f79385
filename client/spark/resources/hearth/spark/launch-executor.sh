# shellcheck shell=bash
# Runs on a worker. Arguments: the driver's Spark folder, extra class path, extra library path, then those of java.
driver_home=$1 class_path=$2 library_path=$3
shift 3

fail() {
  echo "cannot start Spark on $HEARTH_NODE: $1" >&2
  exit 127
}

if [[ -n ${SPARK_HOME:-} ]]; then
  [[ -d $SPARK_HOME/jars ]] || fail "SPARK_HOME is $SPARK_HOME, which holds no Spark: point it at an installation"
else
  [[ -d $driver_home/jars ]] ||
    fail "SPARK_HOME is not set, and the driver's $driver_home is not there: install Spark and set it for the worker"
  export SPARK_HOME=$driver_home
fi

# Scratch files stay in the folder that Hearth deletes, whatever spark-env.sh says, so that a kill leaks none.
scratch=$SPARK_LOCAL_DIRS
# shellcheck source=/dev/null
source "$SPARK_HOME/bin/load-spark-env.sh"
export SPARK_LOCAL_DIRS=$scratch

java=${JAVA_HOME:+$JAVA_HOME/bin/}java
command -v "$java" >/dev/null || fail "$java was not found: install Java, or set JAVA_HOME for the worker"

class_path="${class_path:+$class_path:}${SPARK_CONF_DIR:-$SPARK_HOME/conf}:$SPARK_HOME/jars/*"
class_path+=${HADOOP_CONF_DIR:+:$HADOOP_CONF_DIR}${SPARK_DIST_CLASSPATH:+:$SPARK_DIST_CLASSPATH}
[[ -z $library_path ]] || export LD_LIBRARY_PATH=$library_path${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "$java" -cp "$class_path" "$@"
