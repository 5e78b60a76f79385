package hearth.spark;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.internal.config.package$;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.rpc.RpcEndpointAddress;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.util.Utils;
import scala.Tuple2;

/** What a worker runs to start one of Spark's executors. Hearth fills in the names in braces. */
final class ExecutorCommand {
  private ExecutorCommand() {}

  static List<String> arguments(SparkContext context, Sizing sizing) {
    SparkConf conf = context.conf();
    List<String> arguments = new ArrayList<>(List.of("bash", "-c", launchScript(), "spark-executor"));
    arguments.add(sparkHome(context));
    arguments.add(conf.get("spark.executor.extraClassPath", ""));
    arguments.add(conf.get("spark.executor.extraLibraryPath", ""));
    arguments.add("{host}");
    arguments.add(String.join(" ", Scala.toJavaMap(context.executorEnvs()).keySet()));
    arguments.add(resourcesToName(conf, sizing));
    arguments.add(String.valueOf(ShuffleService.isWanted(conf)));
    arguments.addAll(javaOptions(context));
    arguments.add("org.apache.spark.executor.CoarseGrainedExecutorBackend");
    arguments.addAll(List.of("--driver-url", driverUrl(conf)));
    arguments.addAll(List.of("--app-id", "{app_id}", "--executor-id", "{executor_id}"));
    arguments.addAll(List.of("--cores", "{cores}"));
    arguments.addAll(List.of("--resourceProfileId", String.valueOf(ResourceProfile.DEFAULT_RESOURCE_PROFILE_ID())));
    return arguments;
  }

  /** Secrets travel here, because anybody on a worker can read a process's arguments. */
  static Map<String, String> environment(SparkContext context, String web) {
    Map<String, String> environment = new TreeMap<>();
    environment.put("SPARK_LOCAL_DIRS", ShuffleService.isWanted(context.conf()) ? "{app_dir}" : "{scratch_dir}");
    String logs = web + "/applications/{app_id}/logs?executor={executor_id}&stream=";
    environment.put("SPARK_LOG_URL_STDOUT", logs + "stdout");
    environment.put("SPARK_LOG_URL_STDERR", logs + "stderr");
    environment.putAll(Scala.toJavaMap(context.executorEnvs()));
    SecurityManager security = context.env().securityManager();
    if (security.isAuthenticationEnabled()) {
      environment.put(SecurityManager.ENV_AUTH_SECRET(), security.getSecretKey());
    }
    environment.putAll(sslPasswords(security));
    return environment;
  }

  /** As {@code NAME=AMOUNT ...}. A script of the user's cannot know that only the granted GPUs are visible. */
  private static String resourcesToName(SparkConf conf, Sizing sizing) {
    Map<String, Integer> amounts = sizing.resources();
    Predicate<String> hasScript = name -> conf.contains("spark.executor.resource." + name + ".discoveryScript");
    amounts.keySet().removeIf(name -> !name.equals("gpu") && hasScript.test(name));
    return amounts.entrySet().stream().map(Object::toString).collect(Collectors.joining(" "));
  }

  private static List<String> javaOptions(SparkContext context) {
    SparkConf conf = context.conf();
    List<String> options = new ArrayList<>(List.of("-Xmx" + context.executorMemory() + "m"));
    for (Tuple2<String, String> setting : conf.getAll()) {
      if (SparkConf.isExecutorStartupConf(setting._1())) {
        options.add("-D" + setting._1() + "=" + setting._2());
      }
    }
    // Spark's own reader puts spark.executor.defaultJavaOptions in front.
    String extra = conf.get(package$.MODULE$.EXECUTOR_JAVA_OPTIONS()).getOrElse(() -> "");
    options.addAll(splitWords(Utils.substituteAppNExecIds(extra, "{app_id}", "{executor_id}")));
    return options;
  }

  private static String driverUrl(SparkConf conf) {
    int port = conf.getInt("spark.driver.port", 0);
    return new RpcEndpointAddress(conf.get("spark.driver.host"), port, CoarseGrainedSchedulerBackend.ENDPOINT_NAME())
        .toString();
  }

  /** A driver that was not started by spark-submit has no SPARK_HOME, but its jars are somewhere. */
  private static String sparkHome(SparkContext context) {
    if (context.getSparkHome().isDefined()) {
      return Path.of(context.getSparkHome().get()).toAbsolutePath().normalize().toString();
    }
    URI jar = URI.create(SparkContext.class.getProtectionDomain().getCodeSource().getLocation().toString());
    return Path.of(jar).resolve("../..").normalize().toString();
  }

  private static String launchScript() {
    try (InputStream script = ExecutorCommand.class.getResourceAsStream("launch-executor.sh")) {
      return new String(script.readAllBytes(), UTF_8);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** By reflection, as the two versions of Scala give this method different return types. */
  private static List<String> splitWords(String text) {
    try {
      Object words = Utils.class.getMethod("splitCommandString", String.class).invoke(null, text);
      List<String> copy = new ArrayList<>();
      Scala.toJava((scala.collection.Iterable<?>) words).forEach(word -> copy.add((String) word));
      return copy;
    } catch (ReflectiveOperationException error) {
      throw new HearthException("this version of Spark is not supported: " + error);
    }
  }

  /** By reflection, as only Spark 4 can put its RPC under SSL. */
  private static Map<String, String> sslPasswords(SecurityManager security) {
    Map<String, String> copy = new TreeMap<>();
    try {
      Object passwords = SecurityManager.class.getMethod("getEnvironmentForSslRpcPasswords").invoke(security);
      Scala.toJavaMap((scala.collection.Map<?, ?>) passwords)
          .forEach((name, value) -> copy.put((String) name, (String) value));
      return copy;
    } catch (NoSuchMethodException olderSpark) {
      return copy;
    } catch (ReflectiveOperationException error) {
      throw new HearthException("this version of Spark is not supported: " + error);
    }
  }
}
