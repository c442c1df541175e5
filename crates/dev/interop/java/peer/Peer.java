import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.network.server.NoOpRpcHandler;

/**
 * Spark's transport on the other end of a connection with emberwire.
 *
 * <pre>
 * Peer server DIR [--bind HOST:PORT] [--allow-upload] [--conf KEY=VALUE]...
 * Peer session
 * </pre>
 *
 * <p>A session reads orders from standard input, one a line, with tabs between VERB, DIR, PORT and
 * any KEY=VALUE, and answers each with one line.
 */
public final class Peer {
  private static final PrintStream OUT = System.out;
  private static Listener current;

  private Peer() {}

  public static void main(String[] args) {
    // Standard output carries answers only.
    System.setOut(System.err);
    System.setProperty("log4j2.level", System.getProperty("log4j2.level", "WARN"));
    try {
      switch (args[0]) {
        case "server" -> server(args);
        case "session" -> session();
        default -> throw new IllegalArgumentException("unknown mode " + args[0]);
      }
      System.exit(0);
    } catch (Throwable e) {
      e.printStackTrace();
      System.exit(1);
    }
  }

  private static void server(String[] args) throws Exception {
    String bind = "127.0.0.1:0";
    boolean uploads = false;
    List<String> pairs = new ArrayList<>();
    for (int i = 2; i < args.length; i++) {
      switch (args[i]) {
        case "--bind" -> bind = args[++i];
        case "--conf" -> pairs.add(args[++i]);
        case "--allow-upload" -> uploads = true;
        default -> throw new IllegalArgumentException("unknown option " + args[i]);
      }
    }
    Settings settings = new Settings(pairs);
    FileServer handler = new FileServer(settings.conf(), Path.of(args[1]), uploads);
    OUT.println(new Listener(settings, handler, bind).announcement());
    Thread.currentThread().join();
  }

  private static void session() throws Exception {
    BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = orders.readLine(); line != null; line = orders.readLine()) {
      try {
        OUT.println(obey(List.of(line.split("\t"))));
      } catch (Exception | AssertionError e) {
        e.printStackTrace();
        OUT.println("failed: " + e.toString().lines().findFirst().orElseThrow());
      }
    }
  }

  private static String obey(List<String> words) throws Exception {
    Path dir = Path.of(words.get(1));
    int port = Integer.parseInt(words.get(2));
    Settings settings = new Settings(words.subList(3, words.size()));
    switch (words.get(0)) {
      case "serve" -> {
        if (current != null) current.close();
        current = new Listener(settings, new Probe(settings.conf(), dir), "127.0.0.1:" + port);
        return current.announcement();
      }
      case "check-serve" -> {
        try (Dialler dialler = new Dialler(settings, new NoOpRpcHandler())) {
          new Checks(settings.conf(), dir, dialler.connect(port)).serveContract();
        }
      }
      case "check-probe" -> {
        try (Dialler dialler = new Dialler(settings, new Probe(settings.conf(), dir))) {
          Checks checks = new Checks(settings.conf(), dir, dialler.connect(port));
          checks.probeContract();
          checks.askToBeChecked();
        }
      }
      default -> throw new IllegalArgumentException("unknown order " + words.get(0));
    }
    return "ok";
  }
}
