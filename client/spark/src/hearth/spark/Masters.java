package hearth.spark;

import java.net.URI;
import java.net.URISyntaxException;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;

/** The addresses of the masters' pages, with no slash at the end. Any master answers any call. */
final class Masters {
  static final String SCHEME = "spark+hearth";

  private static final int DEFAULT_PORT = 8080;

  private final List<String> given;
  /** The one that last answered comes first. */
  private List<String> known;

  Masters(List<String> given) {
    this.given = given;
    known = given;
  }

  /** {@code spark+hearth://a:1,b:2}, or the same with {@code +https}. */
  static Masters parse(String masterUrl) {
    String[] parts = masterUrl.split("://", 2);
    boolean secure = parts[0].equals(SCHEME + "+https");
    try {
      if (parts.length < 2 || !(secure || parts[0].equals(SCHEME))) {
        throw new URISyntaxException(masterUrl, "unknown form");
      }
      List<String> addresses = new ArrayList<>();
      for (String address : parts[1].split(",", -1)) {
        URI url = new URI("//" + address.strip().replace(parts[0] + "://", "")).parseServerAuthority();
        if (url.getHost() == null) {
          throw new URISyntaxException(masterUrl, "no host");
        }
        int port = url.getPort() < 0 ? DEFAULT_PORT : url.getPort();
        addresses.add((secure ? "https://" : "http://") + url.getHost() + ":" + port);
      }
      return new Masters(addresses);
    } catch (URISyntaxException error) {
      throw new HearthException(
          masterUrl + " is not a master URL: write " + SCHEME + "://HOST:PORT or " + SCHEME + "+https://HOST:PORT");
    }
  }

  synchronized List<String> inOrder() {
    return known;
  }

  synchronized void putLast(String failed) {
    List<String> others = new ArrayList<>(known);
    if (others.remove(failed)) {
      others.add(failed);
    }
    known = others;
  }

  /** Takes each master's own address. The token goes to no other scheme than the user chose. */
  synchronized void learn(List<String> urls) {
    String scheme = URI.create(given.get(0)).getScheme() + "://";
    Set<String> current = new LinkedHashSet<>(given);
    // A single master may be behind a tunnel or a proxy, and know nothing of that.
    if (urls.size() > 1) {
      urls.stream().filter(url -> url.startsWith(scheme)).forEach(current::add);
    }
    Set<String> ordered = new LinkedHashSet<>(known);
    ordered.retainAll(current);
    ordered.addAll(current);
    known = List.copyOf(ordered);
  }
}
