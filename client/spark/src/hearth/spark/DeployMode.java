package hearth.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.SparkConf;

/** What differs between a driver that makes an application of its own, and one that Hearth runs as part of one. */
interface DeployMode {
  static DeployMode of(SparkConf conf, Api api) {
    return conf.getBoolean("spark.hearth.clusterMode", false) ? new Cluster(api) : new Client(api);
  }

  /** Returns the application's id. It may be called again after a failure. */
  String begin(ObjectNode description) throws InterruptedException;

  void end(String path, Ending ending) throws InterruptedException;

  /** A demand with nothing in it yet. */
  ObjectNode demand();

  /** Whether Spark should hear of this executor. Throws if it tells that this driver has been replaced. */
  boolean admits(JsonNode executor);

  /** Tells apart the event logs of the SparkContexts that one application has. */
  Optional<String> attempt();

  boolean hasLease();

  /** The driver is the client of a service, and says how that ends. */
  final class Client implements DeployMode {
    private final Api api;
    private final String key = UUID.randomUUID().toString();

    Client(Api api) {
      this.api = api;
      Ending.prepare();
    }

    @Override
    public String begin(ObjectNode description) throws InterruptedException {
      String executor = System.getenv("HEARTH_EXECUTOR_ID");
      JsonNode parent = executor == null ? null : api.get("whoami").get("application");
      boolean isTask = parent != null && !parent.isNull();
      if (isTask && !description.has("queue")) {
        description.set("queue", api.get("applications/" + parent.asText()).get("queue"));
      }
      description.put("kind", "service").put("detached", false);
      String id = api.post("applications", description, key).get("id").asText();
      if (isTask) {
        api.send("PUT", "applications/" + id + "/waiter", Api.object().put("executor", Integer.parseInt(executor)));
      }
      return id;
    }

    @Override
    public void end(String path, Ending ending) throws InterruptedException {
      if (ending.state == Ending.State.KILLED) {
        api.send("POST", path + "/kill", Api.object());
      } else {
        String state = ending.state == Ending.State.FAILED ? "failed" : "finished";
        api.send("POST", path + "/end", Api.object().put("state", state).put("error", ending.error));
      }
    }

    @Override
    public ObjectNode demand() {
      return Api.object();
    }

    @Override
    public boolean admits(JsonNode executor) {
      return true;
    }

    @Override
    public Optional<String> attempt() {
      return Optional.empty();
    }

    @Override
    public boolean hasLease() {
      return true;
    }
  }

  /** The driver is an executor of the application, which ends with this process and not with its SparkContext. */
  final class Cluster implements DeployMode {
    private static final AtomicInteger CONTEXTS = new AtomicInteger();

    private final Api api;
    private final String app = System.getenv("HEARTH_APP_ID");
    private final int driver = Integer.parseInt(System.getenv("HEARTH_EXECUTOR_ID"));
    private final int context = CONTEXTS.incrementAndGet();
    /** Executors up to this one were those of earlier drivers and contexts. */
    private volatile int lastEarlier;

    Cluster(Api api) {
      this.api = api;
    }

    @Override
    public String begin(ObjectNode description) throws InterruptedException {
      for (JsonNode executor : dropExecutors().get("executors")) {
        lastEarlier = Math.max(lastEarlier, executor.get("id").asInt());
      }
      return app;
    }

    @Override
    public void end(String path, Ending ending) throws InterruptedException {
      dropExecutors();
    }

    private JsonNode dropExecutors() throws InterruptedException {
      ObjectNode none = demand();
      none.putArray("profiles");
      return api.send("PUT", "applications/" + app + "/demand", none);
    }

    @Override
    public ObjectNode demand() {
      return Api.object().put("driver", driver);
    }

    @Override
    public boolean admits(JsonNode executor) {
      int id = executor.get("id").asInt();
      if (id == driver && Application.hasEnded(executor)) {
        throw new HearthException("Hearth has given this driver of " + app + " up: " + executor.path("cause").asText());
      }
      return id > lastEarlier;
    }

    @Override
    public Optional<String> attempt() {
      return Optional.of((driver + 1) + (context > 1 ? "-" + context : ""));
    }

    @Override
    public boolean hasLease() {
      return false;
    }
  }
}
