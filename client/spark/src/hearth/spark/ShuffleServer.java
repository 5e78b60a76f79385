package hearth.spark;

import static java.util.concurrent.TimeUnit.MINUTES;

import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.server.OneForOneStreamManager;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.shuffle.ExternalShuffleBlockResolver;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * Spark's external shuffle service, as a worker runs it. Spark's own entry point starts the same handler, but listens on
 * every address, and outlives whoever started it.
 */
public final class ShuffleServer {
  private ShuffleServer() {}

  /** Arguments: the host, the port, and the folder in which each application has one. It ends with its standard input. */
  public static void main(String[] arguments) throws IOException {
    Path root = Path.of(arguments[2]).toRealPath();
    Map<String, String> settings = Map.of("spark.shuffle.service.db.backend", "ROCKSDB");
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(settings));
    // Registrations are stored, so that a service which starts again serves the executors that have gone.
    Resolver resolver = new Resolver(conf, root.resolve(".shuffle-service").toFile(), root);
    ExternalBlockHandler handler = new ExternalBlockHandler(new OneForOneStreamManager(), resolver);
    new TransportContext(conf, handler, true).createServer(arguments[0], Integer.parseInt(arguments[1]), List.of());
    Executors.newSingleThreadScheduledExecutor().scheduleWithFixedDelay(resolver::forgetEnded, 1, 1, MINUTES);
    System.out.println("ready");
    System.in.transferTo(OutputStream.nullOutputStream());
    Runtime.getRuntime().halt(0);
  }

  /** Anybody who reaches the port may name folders and files, so it keeps to those of the applications. */
  private static final class Resolver extends ExternalShuffleBlockResolver {
    private final Path root;
    private final Set<String> applications = ConcurrentHashMap.newKeySet();

    Resolver(TransportConf conf, File registrations, Path root) throws IOException {
      super(conf, registrations);
      this.root = root;
    }

    @Override
    public void registerExecutor(String app, String executor, ExecutorShuffleInfo info) {
      if (!app.matches("[\\w-]+") || !Arrays.stream(info.localDirs).allMatch(folder -> isOf(app, folder))) {
        throw new IllegalArgumentException("this service serves only the folders that its worker gave " + app);
      }
      applications.add(app);
      super.registerExecutor(app, executor, info);
    }

    @Override
    public int removeBlocks(String app, String executor, String[] blocks) {
      return super.removeBlocks(
          app, executor, Arrays.stream(blocks).filter(block -> !block.contains("/")).toArray(String[]::new));
    }

    private boolean isOf(String app, String folder) {
      try {
        return Path.of(folder).toRealPath().startsWith(root.resolve(app).resolve("blocks"));
      } catch (IOException missing) {
        return false;
      }
    }

    /** The worker deletes an application's folder when that ends. */
    void forgetEnded() {
      for (String app : applications) {
        if (!Files.exists(root.resolve(app))) {
          applications.remove(app);
          applicationRemoved(app, false);
        }
      }
    }
  }
}
