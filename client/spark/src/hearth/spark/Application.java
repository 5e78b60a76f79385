package hearth.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A registered application, from its client's side. One thread follows its events, which also renews its lease, and
 * another sends its latest demand. Both outlast a restart of the master, and no caller waits for either.
 */
final class Application {
  interface Listener {
    /** It has only the executors that have changed. */
    void changed(JsonNode application) throws InterruptedException;

    /** Hearth ended it, or the master is gone for good. */
    void aborted(String why);

    /** Whether a job waits with no executor. Until then Spark can do without the master. */
    boolean needsMaster();
  }

  interface Call<T> {
    T make() throws InterruptedException;
  }

  private interface Loop {
    void run() throws InterruptedException;
  }

  private static final Logger LOG = LoggerFactory.getLogger(Application.class);
  private static final long RETRY_MILLIS = 500;
  /** The longest that the user goes without hearing why executors are missing. */
  private static final String POLL_WAIT = "2s";
  /** How long a driver that is stopping waits for a master that is away. After that the lease ends the application. */
  private static final Duration FAREWELL = Duration.ofSeconds(10);
  private static final Duration LEARNING_INTERVAL = Duration.ofSeconds(30);

  final String id;

  private final Api api;
  private final DeployMode mode;
  private final String path;
  private final Duration patience;
  private final Listener listener;
  private final List<Thread> threads = new ArrayList<>();

  private ObjectNode profile;
  private ObjectNode activity = Api.object();
  private Set<String> avoidedNodes = Set.of();
  private boolean demandIsDue;
  private final Set<Integer> releasesDue = new TreeSet<>();
  private volatile boolean closed;
  private String lastWarning = "";

  Application(
      Api api, DeployMode mode, ObjectNode description, ObjectNode profile, Duration patience, Listener listener)
      throws InterruptedException {
    this.api = api;
    this.mode = mode;
    this.profile = profile;
    this.patience = patience;
    this.listener = listener;
    id = connect(mode, patience, () -> mode.begin(description));
    path = "applications/" + id;
  }

  /** For the first calls. An address that a user gave, and at which nobody answers, fails at once. */
  static <T> T connect(DeployMode mode, Duration patience, Call<T> call) throws InterruptedException {
    for (long start = System.nanoTime(); ; Thread.sleep(RETRY_MILLIS)) {
      try {
        return call.make();
      } catch (HearthException.Unavailable failure) {
        if ((mode.hasLease() && !failure.wasReached) || System.nanoTime() - start > patience.toNanos()) {
          throw failure;
        }
      }
    }
  }

  static boolean hasEnded(JsonNode executor) {
    return !Set.of("launching", "running").contains(executor.get("state").asText());
  }

  void start(Duration longestPause) {
    if (mode.hasLease()) {
      spawn("hearth-hold", new Hold(api, path, longestPause)::keep);
    }
    repeatDemand();
    spawn("hearth-masters", this::learnMasters);
    spawn("hearth-events", this::followEvents);
    spawn("hearth-demand", this::sendDemands);
  }

  void link(ObjectNode links) throws InterruptedException {
    connect(mode, patience, () -> api.send("PUT", path + "/links", links));
  }

  synchronized void demand(ObjectNode wanted) {
    profile = wanted;
    repeatDemand();
  }

  /** The profile's {@code keeps} and {@code idle}. */
  synchronized void report(ObjectNode fields) {
    activity = fields;
    repeatDemand();
  }

  /** Besides the profile's own {@code excluded_nodes}. */
  synchronized void avoid(Set<String> nodes) {
    if (!nodes.equals(avoidedNodes)) {
      avoidedNodes = nodes;
      repeatDemand();
    }
  }

  synchronized void release(int executor) {
    releasesDue.add(executor);
    repeatDemand();
  }

  void end(Ending ending) throws InterruptedException {
    closed = true;
    threads.forEach(Thread::interrupt);
    try {
      persist(
          FAREWELL,
          () -> {
            mode.end(path, ending);
            return null;
          });
    } catch (HearthException failure) {
      LOG.warn("Hearth was not told that {} has ended: {}", id, failure.getMessage());
    }
  }

  private synchronized void repeatDemand() {
    demandIsDue = true;
    notifyAll();
  }

  private synchronized JsonNode nextDemand() throws InterruptedException {
    while (!demandIsDue) {
      wait();
    }
    ObjectNode demand = mode.demand();
    ObjectNode wanted = profile.deepCopy().setAll(activity);
    avoidedNodes.forEach(((ArrayNode) wanted.get("excluded_nodes"))::add);
    demand.putArray("profiles").add(wanted);
    releasesDue.forEach(demand.putArray("release")::add);
    releasesDue.clear();
    demandIsDue = false;
    return demand;
  }

  private void sendDemands() throws InterruptedException {
    while (!closed) {
      JsonNode demand = nextDemand();
      persist(patience, () -> api.send("PUT", path + "/demand", demand));
    }
  }

  private void followEvents() throws InterruptedException {
    long revision = 0;
    while (!closed) {
      String query = path + "/events?renew=true&wait=" + POLL_WAIT + "&after=" + revision;
      JsonNode application = persist(patience, () -> api.get(query));
      revision = application.get("revision").asLong();
      String state = application.get("state").asText();
      if (Set.of("finished", "failed", "killed").contains(state)) {
        throw new HearthException(id + " is over: " + application.path("error").asText(state));
      }
      List<JsonNode> own = new ArrayList<>();
      application.get("executors").forEach(own::add);
      own.removeIf(executor -> !mode.admits(executor));
      ((ObjectNode) application).putArray("executors").addAll(own);
      listener.changed(application);
      for (JsonNode executor : application.get("executors")) {
        // Hearth takes exit 0 for "done" until it next hears the total. Spark's executors are never done.
        if (executor.get("state").asText().equals("exited")) {
          repeatDemand();
        }
      }
      if (application.get("held_executors").asInt() < application.path("target_executors").asInt(1)) {
        warnIfHopeless();
      }
    }
  }

  private void learnMasters() throws InterruptedException {
    while (!closed) {
      try {
        api.learnMasters();
      } catch (HearthException untilTheNextTime) {
        LOG.debug("Cannot list the masters", untilTheNextTime);
      }
      Thread.sleep(LEARNING_INTERVAL.toMillis());
    }
  }

  private void warnIfHopeless() throws InterruptedException {
    String warning = "";
    for (JsonNode waiting : persist(patience, () -> api.get(path + "/why")).get("waiting")) {
      if (waiting.get("hopeless").asBoolean()) {
        warning = waiting.get("message").asText();
        for (JsonNode remedy : waiting.get("remedies")) {
          warning += "; " + remedy.asText();
        }
      }
    }
    if (!warning.isEmpty() && !warning.equals(lastWarning)) {
      LOG.warn("Hearth cannot place an executor: {} {}", id, warning);
    }
    lastWarning = warning;
  }

  private <T> T persist(Duration patience, Call<T> call) throws InterruptedException {
    long start = System.nanoTime();
    for (boolean first = true; ; first = false) {
      try {
        return call.make();
      } catch (HearthException.Unavailable failure) {
        if (!closed && !listener.needsMaster()) {
          start = System.nanoTime();
        }
        if (Duration.ofNanos(System.nanoTime() - start).compareTo(patience) > 0) {
          throw failure;
        }
        if (first) {
          LOG.warn("Trying again: {}", failure.getMessage());
        }
        Thread.sleep(RETRY_MILLIS);
      }
    }
  }

  private void spawn(String name, Loop loop) {
    Runnable body =
        () -> {
          try {
            loop.run();
          } catch (InterruptedException ended) {
            Thread.currentThread().interrupt();
          } catch (RuntimeException failure) {
            if (!closed) {
              closed = true;
              listener.aborted(failure instanceof HearthException ? failure.getMessage() : failure.toString());
            }
          }
        };
    Thread thread = new Thread(body, name);
    thread.setDaemon(true);
    threads.add(thread);
    thread.start();
  }
}
