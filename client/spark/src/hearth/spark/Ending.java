package hearth.spark;

import java.util.Arrays;
import java.util.Map;

/**
 * How a driver in client mode is ending. Spark stops its context from a shutdown hook, in the same way whether the
 * program returned, threw or was told to go, so this looks at what the JVM's other threads are doing.
 */
final class Ending {
  enum State {
    FINISHED,
    FAILED,
    KILLED
  }

  private static volatile Throwable thrownByMain;

  static {
    Thread.getAllStackTraces().keySet().stream().filter(it -> it.getName().equals("main")).forEach(Ending::watch);
  }

  final State state;
  /** Null unless it failed. */
  final String error;

  private Ending(State state, String error) {
    this.state = state;
    this.error = error;
  }

  /** Loads this class, which must happen before the main thread can throw. */
  static void prepare() {}

  static Ending failed(String error) {
    return new Ending(State.FAILED, error);
  }

  /** Call it while the context stops. */
  static Ending observe() {
    Ending ending = new Ending(State.FINISHED, null);
    for (Map.Entry<Thread, StackTraceElement[]> thread : Thread.getAllStackTraces().entrySet()) {
      StackTraceElement[] frames = thread.getValue();
      if (!isIn(frames, "java.lang.Shutdown", "exit")) {
        continue;
      }
      if (thread.getKey().getName().matches("SIG\\w+ handler")) {
        return new Ending(State.KILLED, null);
      }
      // Under a Python program that spark-submit did not start, the JVM exits in this way whenever that ends.
      if (!isIn(frames, "org.apache.spark.api.python.PythonGatewayServer", "main")) {
        ending = failed("the Spark driver failed, or exited before it had stopped its SparkContext");
      }
    }
    // A signal comes first, since the main thread throws when that cancels its job.
    return thrownByMain == null ? ending : failed("the Spark driver threw " + thrownByMain);
  }

  private static boolean isIn(StackTraceElement[] frames, String type, String method) {
    return Arrays.stream(frames).anyMatch(it -> it.getClassName().equals(type) && it.getMethodName().equals(method));
  }

  private static void watch(Thread main) {
    Thread.UncaughtExceptionHandler usual = main.getUncaughtExceptionHandler();
    main.setUncaughtExceptionHandler(
        (thread, thrown) -> {
          thrownByMain = thrown;
          usual.uncaughtException(thread, thrown);
        });
  }
}
