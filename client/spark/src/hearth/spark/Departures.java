package hearth.spark;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import org.apache.spark.scheduler.TaskInfo;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The executors that get no more tasks and are on their way out. Each finishes its tasks, hands its blocks to those that
 * stay, serves the tasks that know only the old place, and is then released. So no task fails. For one thread.
 */
final class Departures {
  private enum Phase {
    FINISHING_TASKS,
    AWAITING_RECEIVER,
    MOVING_BLOCKS,
    SERVING_READERS,
    DONE
  }

  private static final class Departure {
    Phase phase = Phase.FINISHING_TASKS;
    /** Nobody waits for its room, so it stays for as long as its blocks need it, or until Hearth kills it. */
    boolean isDrained;
    long tasksEnded;
    List<TaskInfo> readers = List.of();
  }

  private static final Logger LOG = LoggerFactory.getLogger(Departures.class);
  /** An idle session may never want its blocks again, so nobody should wait long for them. */
  private static final Duration IDLE_TIMEOUT = Duration.ofSeconds(5);

  private final HearthScheduler scheduler;
  private final Duration timeout;
  private final Consumer<String> release;
  private final Map<String, Departure> departures = new HashMap<>();

  Departures(HearthScheduler scheduler, Consumer<String> release) {
    this.scheduler = scheduler;
    this.timeout = Duration.ofSeconds(scheduler.conf().getTimeAsSeconds("spark.hearth.handOverTimeout", "60s"));
    this.release = release;
  }

  void begin(String executor, boolean isDrained) {
    departures.computeIfAbsent(executor, unused -> new Departure()).isDrained |= isDrained;
  }

  /** Whether the blocks of a drained executor need another to take them. */
  boolean needReceiver() {
    return departures.values().stream()
        .anyMatch(it -> it.isDrained && (it.phase == Phase.AWAITING_RECEIVER || it.phase == Phase.MOVING_BLOCKS));
  }

  /** It has ended. */
  void forget(String executor) {
    departures.remove(executor);
  }

  Set<String> executors() {
    return Set.copyOf(departures.keySet());
  }

  /** One phase at a time, which gives Spark a moment to register the output of an executor's last task. */
  void advance(Set<String> staying) {
    if (departures.values().stream().allMatch(departure -> departure.phase == Phase.DONE)) {
      return;
    }
    Set<String> busy = scheduler.executorsWithUnfinishedTasks();
    Blocks blocks = new Blocks(scheduler.sc());
    Duration limit = scheduler.isSessionIdle() && IDLE_TIMEOUT.compareTo(timeout) < 0 ? IDLE_TIMEOUT : timeout;
    departures.forEach(
        (executor, departure) -> {
          if (departure.phase == Phase.DONE) {
            return;
          }
          if (departure.phase == Phase.FINISHING_TASKS) {
            departure.tasksEnded = System.nanoTime();
          }
          departure.phase = nextPhase(executor, departure, busy, blocks, staying);
          boolean isOverdue = !departure.isDrained && System.nanoTime() - departure.tasksEnded > limit.toNanos();
          if (departure.phase != Phase.DONE && isOverdue) {
            LOG.warn("Executor {} goes before its hand-over has ended, after {}s", executor, limit.toSeconds());
            departure.phase = Phase.DONE;
          }
          if (departure.phase == Phase.DONE) {
            release.accept(executor);
          }
        });
  }

  private Phase nextPhase(String executor, Departure departure, Set<String> busy, Blocks blocks, Set<String> staying) {
    boolean dropsBlocks = staying.isEmpty() && !departure.isDrained;
    switch (departure.phase) {
      case FINISHING_TASKS:
        return busy.contains(executor) ? Phase.FINISHING_TASKS : Phase.AWAITING_RECEIVER;
      case AWAITING_RECEIVER:
        if (!blocks.areOn(executor) || dropsBlocks) {
          return Phase.DONE;
        }
        if (staying.stream().noneMatch(blocks::canGoTo)) {
          return Phase.AWAITING_RECEIVER;
        }
        blocks.moveOff(executor);
        return Phase.MOVING_BLOCKS;
      case MOVING_BLOCKS:
        if (blocks.areOn(executor)) {
          return dropsBlocks ? Phase.DONE : Phase.MOVING_BLOCKS;
        }
        scheduler.setApart(executor);
        departure.readers = scheduler.redirectShuffleReaders();
        return Phase.SERVING_READERS;
      case SERVING_READERS:
        return departure.readers.stream().allMatch(TaskInfo::finished) ? Phase.DONE : Phase.SERVING_READERS;
      default:
        return Phase.DONE;
    }
  }
}
