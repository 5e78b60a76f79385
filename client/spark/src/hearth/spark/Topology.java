package hearth.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** Spark names machines by host, and Hearth by node. This knows the racks of both, and which nodes a host has. */
final class Topology {
  private final Map<String, String> racks = new ConcurrentHashMap<>();
  private final Map<String, Set<String>> nodes = new ConcurrentHashMap<>();

  void addWorker(JsonNode worker) {
    String address = worker.path("address").asText();
    add(bare(address.substring(0, address.lastIndexOf(':'))), worker);
  }

  /** Spark writes an IPv6 address in brackets, and Hearth without. */
  static String bare(String host) {
    return host.replaceAll("[\\[\\]]", "");
  }

  /** An executor may run on a worker that joined after the application started. */
  void addExecutor(JsonNode executor) {
    add(executor.path("host").asText(), executor);
  }

  private void add(String host, JsonNode place) {
    String node = place.path("node").asText();
    nodes.computeIfAbsent(host, unused -> ConcurrentHashMap.newKeySet()).add(node);
    if (place.hasNonNull("rack")) {
      racks.put(host, place.get("rack").asText());
      racks.put(node, place.get("rack").asText());
    }
  }

  /** Null if it has none. */
  String rack(String host) {
    return racks.get(bare(host));
  }

  Set<String> nodes(String host) {
    return nodes.getOrDefault(bare(host), Set.of(bare(host)));
  }
}
