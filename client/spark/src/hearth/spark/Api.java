package hearth.spark;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.List;
import java.util.function.UnaryOperator;
import java.util.regex.Pattern;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLHandshakeException;
import javax.net.ssl.TrustManagerFactory;
import org.apache.spark.SparkConf;

/** Single calls to the HTTP API. Each goes to one master after another, until one answers. */
final class Api {
  /** Well inside the lease, so that a call which a dead connection swallowed is repeated in time. */
  private static final Duration TIMEOUT = Duration.ofSeconds(10);

  private static final Pattern USER_NAME = Pattern.compile("\\w[\\w.@-]{0,63}");
  private static final ObjectMapper JSON = new ObjectMapper();

  private final Masters masters;
  private final Path tokenFile;
  private final String token;
  private final HttpClient client;

  Api(String masterUrl, SparkConf conf) {
    masters = masterUrl.equals(Masters.SCHEME) ? mastersOfLogin() : Masters.parse(masterUrl);
    masters.learn(List.of(conf.get("spark.hearth.otherMasters", "").split(",")));
    tokenFile = Path.of(conf.get("spark.hearth.tokenFile", hearthHome().resolve("token").toString()));
    token = readToken(tokenFile);
    HttpClient.Builder builder = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).connectTimeout(TIMEOUT);
    if (conf.contains("spark.hearth.caFile")) {
      builder.sslContext(trusting(Path.of(conf.get("spark.hearth.caFile"))));
    }
    client = builder.build();
  }

  static ObjectNode object() {
    return JSON.createObjectNode();
  }

  /** The page of the master that last answered. */
  String web() {
    return masters.inOrder().get(0);
  }

  void learnMasters() throws InterruptedException {
    masters.learn(get("masters").findValuesAsText("url"));
  }

  JsonNode get(String path) throws InterruptedException {
    return call(path, HttpRequest.Builder::GET);
  }

  JsonNode send(String method, String path, JsonNode body) throws InterruptedException {
    return call(path, request -> withBody(request, method, body));
  }

  /** A POST that takes effect once, however often it is made with this key. */
  JsonNode post(String path, JsonNode body, String key) throws InterruptedException {
    return call(path, request -> withBody(request.header("Idempotency-Key", key), "POST", body));
  }

  /** A POST whose answer is not wanted. Closing the stream closes the connection. */
  InputStream open(String path) throws IOException, InterruptedException {
    return client.send(request(web(), path).POST(BodyPublishers.noBody()).build(), BodyHandlers.ofInputStream()).body();
  }

  private static HttpRequest.Builder withBody(HttpRequest.Builder request, String method, JsonNode body) {
    return request.header("Content-Type", "application/json").method(method, BodyPublishers.ofString(body.toString()));
  }

  private JsonNode call(String path, UnaryOperator<HttpRequest.Builder> complete) throws InterruptedException {
    HearthException.Unavailable failure = null;
    for (String web : masters.inOrder()) {
      try {
        return exchange(web, complete.apply(request(web, path)));
      } catch (HearthException.Unavailable unavailable) {
        masters.putLast(web);
        failure = failure == null || unavailable.wasReached ? unavailable : failure;
      }
    }
    throw failure;
  }

  private HttpRequest.Builder request(String web, String path) {
    HttpRequest.Builder request =
        HttpRequest.newBuilder(URI.create(web + "/api/v1/" + path)).header("Authorization", "Bearer " + token);
    // So those who share the secret's token still have their own names. A login's token ignores it.
    String name = System.getProperty("user.name", "");
    return (USER_NAME.matcher(name).matches() ? request.header("Hearth-User", name) : request).timeout(TIMEOUT);
  }

  private JsonNode exchange(String web, HttpRequest.Builder request) throws InterruptedException {
    HttpResponse<String> response;
    try {
      response = client.send(request.build(), BodyHandlers.ofString());
    } catch (IOException error) {
      String advice =
          error instanceof SSLHandshakeException
              ? "if its certificate is your own, name it in spark.hearth.caFile"
              : "check that it runs, and that the URL is the one that it printed at its start";
      throw new HearthException.Unavailable(
          "cannot reach the Hearth master at " + web + " (" + error + "): " + advice, false);
    }
    int status = response.statusCode();
    if (status == 401) {
      throw new HearthException(
          "the Hearth master at " + web + " refused the token in " + tokenFile
              + ", which is wrong or revoked: run `hearth login`, or copy the file `token` from the master's HEARTH_HOME");
    }
    // A proxy in front of the master answers 502 or 504 while the master restarts.
    if (status >= 502 && status <= 504) {
      throw new HearthException.Unavailable(
          "the Hearth master at " + web + " is unavailable: " + response.body().strip(), true);
    }
    JsonNode answer;
    try {
      answer = JSON.readTree(response.body());
    } catch (JsonProcessingException error) {
      throw new HearthException(web + " is not a Hearth master: use the URL that the master printed at its start");
    }
    if (status >= 300) {
      throw new HearthException("the Hearth master refused: " + answer.at("/error/message").asText("status " + status));
    }
    return answer;
  }

  /** An executor's login names the master that started it, which a command that was stored long ago could not. */
  private static Masters mastersOfLogin() {
    Path login = hearthHome().resolve("login");
    try {
      return new Masters(List.of(JSON.readTree(login.toFile()).required("web").asText()));
    } catch (IOException | IllegalArgumentException error) {
      throw new HearthException("the master URL has no address, and " + login + " names none: " + error);
    }
  }

  private static Path hearthHome() {
    String named = System.getenv().getOrDefault("HEARTH_HOME", "");
    String userHome = System.getenv().getOrDefault("HOME", System.getProperty("user.home"));
    return named.isEmpty() ? Path.of(userHome, ".hearth") : Path.of(named);
  }

  private static String readToken(Path file) {
    String advice =
        ": run `hearth login`, copy the file `token` from the master's HEARTH_HOME, or name one in spark.hearth.tokenFile";
    String token;
    try {
      token = Files.readString(file).replace("\uFEFF", "").strip();
    } catch (IOException error) {
      throw new HearthException("cannot read Hearth's token (" + error + ")" + advice);
    }
    if (!token.matches("\\p{Graph}+")) {
      throw new HearthException(file + " does not hold a token" + advice);
    }
    return token;
  }

  private static SSLContext trusting(Path file) {
    try (InputStream pem = Files.newInputStream(file)) {
      KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
      store.load(null, null);
      for (Certificate certificate : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
        store.setCertificateEntry("certificate-" + store.size(), certificate);
      }
      TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
      trust.init(store);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, trust.getTrustManagers(), null);
      return context;
    } catch (IOException | GeneralSecurityException error) {
      throw new HearthException("spark.hearth.caFile must name PEM certificates, but " + file + " gave " + error);
    }
  }
}
