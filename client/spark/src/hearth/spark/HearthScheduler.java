package hearth.spark;

import java.util.stream.Collectors;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import scala.Option;

/** Spark's own task scheduler, told about Hearth's racks. */
final class HearthScheduler extends TaskSchedulerImpl {
  final Topology topology = new Topology();

  HearthScheduler(SparkContext context) {
    super(context);
  }

  /** Overrides in Spark 4. */
  public scala.collection.immutable.Seq<Option<String>> getRacksForHosts(scala.collection.immutable.Seq<String> hosts) {
    return racks(hosts);
  }

  /** Overrides in Spark 3.5, whose Scala has another {@code Seq}. */
  public scala.collection.Seq<Option<String>> getRacksForHosts(scala.collection.Seq<String> hosts) {
    return racks(hosts);
  }

  private scala.collection.immutable.List<Option<String>> racks(scala.collection.Seq<String> hosts) {
    return Scala.list(
        Scala.toJava(hosts).stream().map(host -> Option.apply(topology.rack(host))).collect(Collectors.toList()));
  }
}
