package hearth.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Map;
import org.apache.spark.SparkConf;

/** An application's side of the {@link ShuffleServer} that a worker runs with {@code --spark-shuffle-service}. */
final class ShuffleService {
  private static final String ENABLED = "spark.shuffle.service.enabled";
  /** Such a worker has this label, with the port as its value. */
  private static final String LABEL = "spark-shuffle-service";

  private ShuffleService() {}

  static boolean isWanted(SparkConf conf) {
    return conf.getBoolean(ENABLED, false);
  }

  /** The labels that a worker must have to run the application's executors. */
  static Map<String, String> requirement(SparkConf conf) {
    return isWanted(conf) ? Map.of(LABEL, port(conf)) : Map.of();
  }

  /** Without this, each executor would try for half a minute, die, and be replaced. */
  static void checkOffered(SparkConf conf, JsonNode workers) {
    if (!isWanted(conf)) {
      return;
    }
    if (conf.getBoolean("spark.authenticate", false)) {
      throw new HearthException("the workers' shuffle service cannot serve spark.authenticate: unset " + ENABLED);
    }
    if (conf.contains("spark.executorEnv.SPARK_LOCAL_DIRS")) {
      throw new HearthException(
          "the workers' shuffle service serves only their --work-dir: unset spark.executorEnv.SPARK_LOCAL_DIRS");
    }
    if (!workers.isEmpty() && !workers.findValuesAsText(LABEL).contains(port(conf))) {
      throw new HearthException(
          ENABLED + " is set, but no worker has a shuffle service on port " + port(conf)
              + ": start workers with --spark-shuffle-service, or unset it");
    }
  }

  private static String port(SparkConf conf) {
    return conf.get("spark.shuffle.service.port", "7337").strip();
  }
}
