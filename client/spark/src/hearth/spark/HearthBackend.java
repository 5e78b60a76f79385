package hearth.spark;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.spark.SparkContext;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.rpc.RpcAddress;
import org.apache.spark.scheduler.ExecutorDecommissionInfo;
import org.apache.spark.scheduler.ExecutorExited;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;
import scala.concurrent.Future;

/** Turns Spark's wishes into Hearth's demand, and Hearth's events into Spark's. */
final class HearthBackend extends CoarseGrainedSchedulerBackend implements Application.Listener {
  private static final Logger LOG = LoggerFactory.getLogger(HearthBackend.class);
  private static final long GIVING_BACK_MILLIS = 200;

  private final HearthScheduler scheduler;
  private final SparkContext context;
  private final Api api;
  private final DeployMode mode;
  private final Sizing sizing;
  private final Regrowth regrowth;
  /** These two belong to the timer's thread. */
  private final Departures departures;
  private final GivingBack givingBack;
  private final ScheduledExecutorService timer = ThreadUtils.newDaemonSingleThreadScheduledExecutor("hearth-timer");
  private final AtomicBoolean stopped = new AtomicBoolean();

  private volatile Application application;
  private volatile ObjectNode shape;
  private volatile String failure;
  /** Spark's total. Empty takes all that the cluster gives. */
  private volatile OptionalInt wanted;
  /** A drained executor has blocks that must go to another, though Spark may want none. */
  private volatile boolean needsReceiver;

  HearthBackend(HearthScheduler scheduler, Api api) {
    super(scheduler, scheduler.sc().env().rpcEnv());
    this.scheduler = scheduler;
    this.context = scheduler.sc();
    this.api = api;
    this.mode = DeployMode.of(conf(), api);
    this.sizing = new Sizing(conf());
    this.regrowth = new Regrowth(api);
    this.departures = new Departures(scheduler, this::letGo);
    Activity activity = new Activity(fields -> application.report(fields));
    this.givingBack = new GivingBack(scheduler, activity, departures, id -> decommission(id, "given back", false));
  }

  @Override
  public void start() {
    super.start();
    shape = shape();
    Duration patience = Duration.ofSeconds(conf().getTimeAsSeconds("spark.hearth.masterPatience", "5m"));
    OptionalInt initial = sizing.initialExecutors();
    try {
      JsonNode workers = Application.connect(mode, patience, () -> api.get("workers"));
      workers.forEach(scheduler.topology::addWorker);
      ShuffleService.checkOffered(conf(), workers);
      wanted = initial;
      application = new Application(api, mode, description(), profile(), patience, this);
      application.link(links());
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new HearthException("interrupted while registering with Hearth");
    }
    LOG.info("Registered with Hearth: {}/applications/{}", api.web(), application.id);
    application.start(Duration.ofSeconds(conf().getTimeAsSeconds("spark.hearth.maxPause", "10m")));
    timer.scheduleWithFixedDelay(this::giveBack, GIVING_BACK_MILLIS, GIVING_BACK_MILLIS, MILLISECONDS);
    // SparkContext.requestExecutors and killExecutors count from the total that the superclass has seen.
    initial.ifPresent(this::requestExecutors);
  }

  @Override
  public void stop(int exitCode) {
    if (exitCode != 0 && failure == null) {
      failure = "the Spark driver exited with status " + exitCode;
    }
    stop();
  }

  @Override
  public void stop() {
    if (stopped.getAndSet(true)) {
      return;
    }
    try {
      // Hearth hears first, so that it does not replace the executors that Spark is about to stop.
      if (application != null) {
        Ending observed = Ending.observe();
        boolean isExplained = failure == null || observed.state == Ending.State.KILLED;
        application.end(isExplained ? observed : Ending.failed(failure));
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } finally {
      super.stop();
      timer.shutdownNow();
    }
  }

  @Override
  public String applicationId() {
    return application == null ? super.applicationId() : application.id;
  }

  @Override
  public Option<String> applicationAttemptId() {
    return Option.apply(mode.attempt().orElse(null));
  }

  @Override
  public boolean sufficientResourcesRegistered() {
    OptionalInt executors = sizing.initialExecutors();
    int cores = sizing.totalCores().orElse(executors.isPresent() ? Integer.MAX_VALUE : 0);
    if (executors.isPresent()) {
      cores = (int) Math.min(cores, (long) executors.getAsInt() * sizing.cores().orElse(1));
    }
    return totalCoreCount().get() >= cores * minRegisteredRatio();
  }

  @Override
  public Future<Object> doRequestTotalExecutors(scala.collection.immutable.Map<ResourceProfile, Object> totals) {
    // Spark allows only the default profile under an external manager.
    int total = Scala.toJavaMap(totals).values().stream().mapToInt(count -> (Integer) count).sum();
    wanted = OptionalInt.of(total);
    stateDemand();
    return Scala.acknowledged();
  }

  /** Under a lock, or the later of two totals could be overtaken by the earlier. */
  private synchronized void stateDemand() {
    application.demand(profile());
  }

  /** Overrides in Spark 4. */
  public Future<Object> doKillExecutors(scala.collection.immutable.Seq<String> executors) {
    return release(executors);
  }

  /** Overrides in Spark 3.5, whose Scala has another {@code Seq}. */
  public Future<Object> doKillExecutors(scala.collection.Seq<String> executors) {
    return release(executors);
  }

  private Future<Object> release(scala.collection.Seq<String> executors) {
    Scala.toJava(executors).forEach(id -> application.release(Integer.parseInt(id)));
    return Scala.acknowledged();
  }

  @Override
  public void changed(JsonNode view) throws InterruptedException {
    view.get("executors").forEach(this::executorChanged);
    timer.execute(() -> givingBack.follow(view));
    List<String> undersized = scheduler.isSessionIdle() ? regrowth.propose() : List.of();
    application.avoid(regrowth.nodesToAvoid());
    timer.execute(() -> givingBack.replaceIfUnused(undersized));
  }

  private void executorChanged(JsonNode executor) {
    scheduler.topology.addExecutor(executor);
    regrowth.executorChanged(executor);
    String id = executor.get("id").asText();
    String state = executor.get("state").asText();
    if (Application.hasEnded(executor)) {
      String why = "on " + executor.get("node").asText() + ": " + executor.path("cause").asText(state);
      boolean blamed = state.equals("failed");
      if (blamed) {
        LOG.warn("Executor {} failed {}", id, why);
      }
      removeExecutor(id, new ExecutorExited(executor.path("exit_code").asInt(-1), blamed, why));
    } else if (executor.hasNonNull("kill_reason") && !executor.get("kill_reason").asText().equals("released")) {
      retire(id, executor.get("kill_reason").asText());
    }
  }

  private void retire(String id, String why) {
    // With this setting the executor hands its blocks over, also to a fallback storage, and then exits by itself.
    boolean exitsByItself = conf().getBoolean("spark.decommission.enabled", false);
    boolean wasActive = decommission(id, why, exitsByItself);
    if (!(wasActive && exitsByItself)) {
      timer.execute(() -> departures.begin(id, why.equals("drained")));
    }
  }

  /** It gets no more tasks or blocks, and tasks that it loses are not blamed. Returns whether it was active. */
  private boolean decommission(String id, String why, boolean tellsExecutor) {
    ExecutorDecommissionInfo info = new ExecutorDecommissionInfo("it returns to Hearth: " + why, Option.empty());
    // Spark sends no word to an executor that, as it believes, began this itself.
    return decommissionExecutor(id, info, false, !tellsExecutor);
  }

  private void giveBack() {
    try {
      givingBack.advance();
      if (needsReceiver != departures.needReceiver()) {
        needsReceiver = !needsReceiver;
        stateDemand();
      }
    } catch (RuntimeException error) {
      if (!context.isStopped()) {
        LOG.warn("Cannot give executors back just now", error);
      }
    }
  }

  /** Spark forgets it at once, or a job that starts before its end is reported would look for blocks there. */
  private void letGo(String id) {
    application.release(Integer.parseInt(id));
    removeExecutor(id, new ExecutorExited(0, false, "it was given back to Hearth"));
  }

  @Override
  public boolean needsMaster() {
    boolean hasJobs = context.statusTracker().getActiveJobIds().length > 0;
    return hasJobs && scheduler.hostToExecutors().isEmpty();
  }

  @Override
  public void aborted(String why) {
    failure = why;
    LOG.error("Stopping Spark: {}", why);
    try {
      scheduler.error(why);
    } catch (Exception noJobs) {
      LOG.debug("No job was running", noJobs);
    } finally {
      context.stopInNewThread();
    }
  }

  private ObjectNode description() {
    ObjectNode description = Api.object().put("name", context.appName());
    firstSet("spark.hearth.queue", "spark.yarn.queue").ifPresent(queue -> description.put("queue", queue));
    if (conf().contains("spark.hearth.assign")) {
      description.put("assign", conf().get("spark.hearth.assign"));
    }
    sizing.totalCores().ifPresent(cores -> description.put("total_cores", cores));
    return description;
  }

  private ObjectNode links() {
    ObjectNode links = Api.object();
    if (context.uiWebUrl().isDefined()) {
      links.put("link", context.uiWebUrl().get());
    }
    // YARN's setting is a bare HOST:PORT.
    firstSet("spark.hearth.historyServer", "spark.yarn.historyServer.address")
        .filter(unused -> conf().getBoolean("spark.eventLog.enabled", false))
        .map(server -> (server.contains("://") ? server : "http://" + server).replaceAll("/+$", ""))
        .ifPresent(server -> links.put("history_link", server + "/history/" + application.id));
    return links;
  }

  private Optional<String> firstSet(String... keys) {
    return Arrays.stream(keys).filter(conf()::contains).findFirst().map(conf()::get);
  }

  /** The part of the profile that never changes. */
  private ObjectNode shape() {
    ObjectNode fixed = Api.object().put("memory", sizing.memoryBytes(context.executorMemory()));
    sizing.cores().ifPresent(cores -> fixed.put("cores", cores));
    sizing.resources().forEach(fixed.putObject("resources")::put);
    ShuffleService.requirement(conf()).forEach((label, port) -> fixed.putObject("require").putArray(label).add(port));
    ExecutorCommand.arguments(context, sizing).forEach(fixed.putArray("command")::add);
    ExecutorCommand.environment(context, api.web()).forEach(fixed.putObject("env")::put);
    return fixed;
  }

  private ObjectNode profile() {
    ObjectNode profile = shape.deepCopy();
    wanted.ifPresent(count -> profile.put("total", sizing.capped(needsReceiver ? Math.max(count, 1) : count)));
    ArrayNode excluded = profile.putArray("excluded_nodes");
    Scala.toJava(scheduler.excludedNodes()).forEach(host -> scheduler.topology.nodes(host).forEach(excluded::add));

    Integer id = ResourceProfile.DEFAULT_RESOURCE_PROFILE_ID();
    Map<Object, Object> tasks = Scala.toJavaMap(numLocalityAwareTasksPerResourceProfileId());
    ObjectNode locality = profile.putObject("locality");
    locality.put("tasks", (Integer) tasks.getOrDefault(id, 0)).put("tasks_per_executor", sizing.tasksPerExecutor());
    ObjectNode byNode = locality.putObject("tasks_by_node");
    if (rpHostToLocalTaskCount().contains(id)) {
      Scala.toJavaMap(rpHostToLocalTaskCount().get(id).get())
          .forEach((host, count) -> byNode.put(Topology.bare(host), (Integer) count));
    }
    return profile;
  }

  /** The superclass's constructor calls this, before any field here is set. */
  @Override
  public DriverEndpoint createDriverEndpoint() {
    return new Endpoint();
  }

  /** A killed executor's socket closes before Hearth says why, and Spark would blame its tasks. This waits. */
  private final class Endpoint extends DriverEndpoint {
    @Override
    public void onDisconnected(RpcAddress address) {
      Option<String> executor = addressToExecutorId().get(address);
      if (executor.isEmpty() || stopped.get()) {
        return;
      }
      String id = executor.get();
      if (disableExecutor(id)) {
        timer.schedule(() -> giveUpOn(id), conf().getTimeAsSeconds("spark.hearth.lossReasonTimeout", "45s"), SECONDS);
      } else {
        // It was decommissioned, so Spark has the reason already.
        super.onDisconnected(address);
      }
    }
  }

  private void giveUpOn(String id) {
    boolean isUnexplained;
    synchronized (this) {
      isUnexplained = executorsPendingLossReason().contains(id) || executorsPendingToRemove().contains(id);
    }
    if (isUnexplained) {
      removeExecutor(id, new ExecutorExited(-1, false, "its connection closed, and Hearth has not said why"));
      application.release(Integer.parseInt(id));
    }
  }
}
