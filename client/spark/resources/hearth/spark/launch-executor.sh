# shellcheck shell=bash
# Runs on a worker. The arguments after these are those of java.
driver_home=$1 class_path=$2 library_path=$3 host=$4
read -ra own_variables <<<"SPARK_LOCAL_DIRS $5"
read -ra resources <<<"$6"
wants_shuffle_service=$7
shift 7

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

[[ $wants_shuffle_service == false || -n ${HEARTH_SPARK_SHUFFLE_SERVICE:-} ]] ||
  fail "its shuffle service serves only the worker's own account: unset spark.shuffle.service.enabled"

# The application's variables win over spark-env.sh. So scratch files also stay in a folder that Hearth deletes.
assignments=()
for name in "${own_variables[@]}"; do
  if [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ && -v $name ]]; then assignments+=("$name=${!name}"); fi
done
# shellcheck source=/dev/null
source "$SPARK_HOME/bin/load-spark-env.sh"
export "${assignments[@]}"

# A resource with ids has those as its addresses. Those of GPUs index into CUDA_VISIBLE_DEVICES.
describe_resource() {
  local name=${1%=*} amount=${1#*=} variable ids addresses
  variable=HEARTH_RESOURCE_${name//-/_} variable=${variable^^}
  IFS=, read -ra ids <<<"${!variable}"
  [[ $name != gpu && ${#ids[@]} == "$amount" ]] || mapfile -t ids < <(seq 0 $((amount - 1)))
  printf -v addresses '"%s",' "${ids[@]}"
  echo "{\"id\": {\"componentName\": \"spark.executor\", \"resourceName\": \"$name\"}, \"addresses\": [${addresses%,}]}"
}
if ((${#resources[@]})); then
  echo "[$(for resource in "${resources[@]}"; do describe_resource "$resource"; done | paste -sd,)]" >"$TMPDIR/resources.json"
  set -- "$@" --resourcesFile "$TMPDIR/resources.json"
fi

[[ $host != *:* ]] || host=[$host]
java=${JAVA_HOME:+$JAVA_HOME/bin/}java
command -v "$java" >/dev/null || fail "$java was not found: install Java, or set JAVA_HOME for the worker"

class_path="${class_path:+$class_path:}${SPARK_CONF_DIR:-$SPARK_HOME/conf}:$SPARK_HOME/jars/*"
class_path+=${HADOOP_CONF_DIR:+:$HADOOP_CONF_DIR}${SPARK_DIST_CLASSPATH:+:$SPARK_DIST_CLASSPATH}
[[ -z $library_path ]] || export LD_LIBRARY_PATH=$library_path${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "$java" -cp "$class_path" "$@" --hostname "$host"
