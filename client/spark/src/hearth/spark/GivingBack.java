package hearth.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import org.apache.spark.rdd.RDD;

/**
 * Chooses which executors go when the master asks for some back. A busy one is only held: it gets no new task, and
 * works on as before if the request is lifted or another falls idle first. For one thread.
 */
final class GivingBack {
  private static final String KEEP = "spark.hearth.keepExecutors";

  private final HearthScheduler scheduler;
  private final Activity activity;
  private final Departures departures;
  private final Consumer<String> decommission;
  private final int keptByUser;

  /** Granted, and neither dismissed by Hearth nor departing. */
  private final Set<String> staying = new HashSet<>();
  private Set<String> held = Set.of();
  private Iterable<JsonNode> requests = List.of();

  GivingBack(HearthScheduler scheduler, Activity activity, Departures departures, Consumer<String> decommission) {
    this.scheduler = scheduler;
    this.activity = activity;
    this.departures = departures;
    this.decommission = decommission;
    String keep = scheduler.conf().get(KEEP, "0").strip();
    if (!keep.matches("all|\\d{1,9}")) {
      throw new HearthException(KEEP + " is `" + keep + "`: write a number of executors, or `all`");
    }
    keptByUser = keep.equals("all") ? Activity.ALL : Integer.parseInt(keep);
  }

  /** Takes an answer of {@code events}. */
  void follow(JsonNode application) {
    for (JsonNode executor : application.get("executors")) {
      String id = executor.get("id").asText();
      if (Application.hasEnded(executor)) {
        staying.remove(id);
        departures.forget(id);
      } else if (executor.hasNonNull("kill_reason")) {
        staying.remove(id);
      } else {
        staying.add(id);
      }
    }
    staying.removeAll(departures.executors());
    requests = application.path("give_back");
  }

  /** Hearth grants others in their place. Those that have work or blocks stay. */
  void replaceIfUnused(List<String> executors) {
    if (executors.isEmpty() || !scheduler.isSessionIdle()) {
      return;
    }
    Blocks blocks = new Blocks(scheduler.sc());
    for (String id : executors) {
      if (staying.contains(id) && !blocks.areOn(id) && staying.size() > keeps(true)) {
        depart(id);
      }
    }
  }

  void advance() {
    departures.advance(staying);
    boolean isSessionIdle = scheduler.isSessionIdle();
    int keeps = keeps(isSessionIdle);
    Map<String, Integer> running = scheduler.runningTasks();
    choose(keeps, running);

    // One that is still starting is idle only if no task waits for it.
    Set<String> withoutTasks = new HashSet<>(staying);
    withoutTasks.addAll(departures.executors());
    withoutTasks.removeIf(id -> running.containsKey(id) ? running.get(id) > 0 : !isSessionIdle);
    activity.observe(keeps, withoutTasks);
  }

  private int keeps(boolean isSessionIdle) {
    // A barrier stage needs all its slots at once, and a local checkpoint cannot be computed again.
    List<RDD<?>> cached = Scala.toJava(scheduler.sc().persistentRdds().values());
    if (scheduler.hasBarrierStage() || cached.stream().anyMatch(RDD::isLocallyCheckpointed)) {
      return Activity.ALL;
    }
    // With no executor left to take it, a job's shuffle data could be lost again and again.
    return Math.max(keptByUser, isSessionIdle ? 0 : 1);
  }

  private void choose(int keeps, Map<String, Integer> running) {
    // Those that are held come before other busy ones, so that their tasks do run out.
    Comparator<String> firstToGo =
        Comparator.<String, Boolean>comparing(id -> running.getOrDefault(id, 0) > 0)
            .thenComparing(id -> !held.contains(id))
            .thenComparing(id -> running.getOrDefault(id, -1))
            .thenComparing(id -> -Integer.parseInt(id));
    Set<String> stillHeld = new HashSet<>();
    Set<String> substitutes = new HashSet<>();
    int spare = staying.size() - keeps;
    for (JsonNode request : requests) {
      List<String> named = new ArrayList<>();
      request.get("executors").forEach(id -> named.add(id.asText()));
      named.retainAll(staying);
      named.sort(firstToGo);
      int surplus = Math.max(0, Math.min(spare, named.size() - request.get("keep").asInt()));
      spare -= surplus;
      boolean mustWait = false;
      for (String id : named.subList(0, surplus)) {
        if (running.getOrDefault(id, 0) > 0) {
          stillHeld.add(id);
          mustWait = true;
        } else {
          depart(id);
        }
      }
      if (mustWait) {
        substitutes.addAll(named);
      }
    }
    held = stillHeld;
    Set<String> withheld = new HashSet<>(held);
    withheld.addAll(departures.executors());
    scheduler.withholdTasks(withheld, substitutes);
  }

  private void depart(String id) {
    staying.remove(id);
    decommission.accept(id);
    departures.begin(id, false);
  }
}
