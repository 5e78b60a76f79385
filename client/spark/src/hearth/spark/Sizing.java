package hearth.spark;

import java.util.Map;
import java.util.OptionalInt;
import java.util.TreeMap;
import org.apache.spark.SparkConf;
import org.apache.spark.scheduler.cluster.SchedulerBackendUtils;
import scala.Tuple2;

/** How many executors Spark's settings ask for, and how large. */
final class Sizing {
  private static final String RESOURCE_PREFIX = "spark.executor.resource.";
  private static final String AMOUNT_SUFFIX = ".amount";

  private final SparkConf conf;
  /** PySpark makes its SparkContext through Py4J, and sets nothing else by which to know it. */
  private final boolean isPython =
      StackWalker.getInstance().walk(frames -> frames.anyMatch(frame -> frame.getClassName().startsWith("py4j.")));

  Sizing(SparkConf conf) {
    this.conf = conf;
  }

  /** Empty takes all that the cluster gives, as under Spark standalone. */
  OptionalInt initialExecutors() {
    boolean counted =
        conf.contains("spark.executor.instances") || conf.getBoolean("spark.dynamicAllocation.enabled", false);
    return counted
        ? OptionalInt.of(SchedulerBackendUtils.getInitialTargetExecutorNumber(conf, 0))
        : OptionalInt.empty();
  }

  OptionalInt totalCores() {
    return optional("spark.cores.max");
  }

  /** Empty is one executor a worker, as large as its grant. Where executors are counted, they need one size. */
  OptionalInt cores() {
    OptionalInt given = optional("spark.executor.cores");
    return given.isEmpty() && initialExecutors().isPresent() ? OptionalInt.of((int) Math.ceil(taskCores())) : given;
  }

  /** No more executors than {@code spark.cores.max} has room for. */
  int capped(int executors) {
    return Math.min(executors, Math.max(1, totalCores().orElse(Integer.MAX_VALUE) / cores().orElse(1)));
  }

  int tasksPerExecutor() {
    return Math.max(1, (int) (cores().orElse(1) / taskCores()));
  }

  /** The heap and all that lives beside it, summed as under YARN and Kubernetes. */
  long memoryBytes(long heapMebibytes) {
    long byFactor = (long) (heapMebibytes * conf.getDouble("spark.executor.memoryOverheadFactor", 0.1));
    // Each task has a Python process of its own, which lives in the overhead unless it has memory set apart.
    int pythons = isPython && !conf.contains("spark.executor.pyspark.memory") ? tasksPerExecutor() : 1;
    long usual = Math.max(byFactor, pythons * conf.getSizeAsMb("spark.executor.minMemoryOverhead", "384m"));
    long overhead = conf.getSizeAsMb("spark.executor.memoryOverhead", usual + "m");
    long python = conf.getSizeAsMb("spark.executor.pyspark.memory", "0");
    long offHeap =
        conf.getBoolean("spark.memory.offHeap.enabled", false)
            ? conf.getSizeAsBytes("spark.memory.offHeap.size", "0")
            : 0;
    return ((heapMebibytes + overhead + python) << 20) + offHeap;
  }

  /** Such as {@code gpu}, from {@code spark.executor.resource.gpu.amount}. */
  Map<String, Integer> resources() {
    Map<String, Integer> amounts = new TreeMap<>();
    for (Tuple2<String, String> setting : conf.getAllWithPrefix(RESOURCE_PREFIX)) {
      String key = setting._1();
      if (key.endsWith(AMOUNT_SUFFIX)) {
        amounts.put(key.substring(0, key.length() - AMOUNT_SUFFIX.length()), conf.getInt(RESOURCE_PREFIX + key, 0));
      }
    }
    return amounts;
  }

  private double taskCores() {
    return conf.getDouble("spark.task.cpus", 1);
  }

  private OptionalInt optional(String key) {
    return conf.contains(key) ? OptionalInt.of(conf.getInt(key, 0)) : OptionalInt.empty();
  }
}
