package hearth.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.ExternalClusterManager;
import org.apache.spark.scheduler.SchedulerBackend;
import org.apache.spark.scheduler.TaskScheduler;

/** The plugin's entry point, which Spark finds as a service for master URLs that start with {@code spark+hearth}. */
public final class HearthClusterManager implements ExternalClusterManager {
  @Override
  public boolean canCreate(String masterUrl) {
    return masterUrl.startsWith(Masters.SCHEME);
  }

  @Override
  public TaskScheduler createTaskScheduler(SparkContext context, String masterUrl) {
    SparkConf conf = context.conf();
    // Blocks that went with an executor which Hearth took back are not the fault of the stage that reads them.
    conf.setIfMissing("spark.stage.ignoreDecommissionFetchFailure", "true");
    if (!conf.contains("spark.executor.instances")) {
      conf.setIfMissing("spark.dynamicAllocation.enabled", "true");
    }
    if (ShuffleService.isWanted(conf)) {
      // Shuffle data that moved to another executor would go with that one, where the service would have kept it.
      conf.setIfMissing("spark.storage.decommission.shuffleBlocks.enabled", "false");
    }
    return new HearthScheduler(context);
  }

  @Override
  public SchedulerBackend createSchedulerBackend(SparkContext context, String masterUrl, TaskScheduler scheduler) {
    return new HearthBackend((HearthScheduler) scheduler, new Api(masterUrl, context.conf()));
  }

  @Override
  public void initialize(TaskScheduler scheduler, SchedulerBackend backend) {
    ((HearthScheduler) scheduler).initialize(backend);
  }
}
