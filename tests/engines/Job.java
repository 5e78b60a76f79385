import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;

/** With `sum FILE` it writes the result of a job there, with `throw` it throws, and with `sleep` it never ends. */
public final class Job {
  public static void main(String[] arguments) throws Exception {
    JavaSparkContext context = new JavaSparkContext(new SparkConf());
    switch (arguments[0]) {
      case "sum":
        int sum = context.parallelize(List.of(1, 2, 3, 4), 2).reduce(Integer::sum);
        Files.writeString(Path.of(arguments[1]), String.valueOf(sum));
        break;
      case "throw":
        throw new IllegalStateException("no input today");
      default:
        System.out.println("asleep");
        Thread.sleep(Long.MAX_VALUE);
    }
  }
}
