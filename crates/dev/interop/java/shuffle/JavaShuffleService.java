import java.io.IOException;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.spark.network.shuffle.ExternalBlockHandler;

/**
 * Spark's shuffle handler behind the flags of {@code emberwire shuffle-service}. Unlike Spark's own
 * launcher, it can listen on loopback alone. It stores no registrations.
 *
 * <pre>JavaShuffleService [--bind HOST:PORT] [--conf KEY=VALUE]...</pre>
 */
final class JavaShuffleService {
  private JavaShuffleService() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    PrintStream out = System.out;
    System.setOut(System.err);

    String bind = "127.0.0.1:0";
    List<String> pairs = new ArrayList<>();
    for (int i = 0; i < args.length; i += 2) {
      switch (args[i]) {
        case "--bind" -> bind = args[i + 1];
        case "--conf" -> pairs.add(args[i + 1]);
        default -> throw new IllegalArgumentException("unknown option " + args[i]);
      }
    }

    Settings settings = new Settings(pairs);
    try (var listener = new Listener(settings, new ExternalBlockHandler(settings.conf(), null), bind)) {
      out.println(listener.announcement());
      out.flush();
      new CountDownLatch(1).await();
    }
  }
}
