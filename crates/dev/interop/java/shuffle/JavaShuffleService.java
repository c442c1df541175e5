import java.io.File;
import java.io.IOException;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.shuffle.MergedShuffleFileManager;
import org.apache.spark.network.util.TransportConf;

/**
 * Spark's shuffle handler behind the flags of {@code emberwire shuffle-service}. Unlike Spark's own
 * launcher, it can listen on loopback alone. It stores no registrations. It merges pushed blocks if
 * {@code spark.shuffle.push.server.mergedShuffleFileManagerImpl} says so, which Spark reads on YARN only.
 *
 * <pre>JavaShuffleService [--bind HOST:PORT] [--conf KEY=VALUE]...</pre>
 */
final class JavaShuffleService {
  private JavaShuffleService() {}

  public static void main(String[] args)
      throws IOException, InterruptedException, ReflectiveOperationException {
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
    TransportConf conf = settings.conf();
    MergedShuffleFileManager merger = Class.forName(conf.mergedShuffleFileManagerImpl())
        .asSubclass(MergedShuffleFileManager.class)
        .getConstructor(TransportConf.class, File.class)
        .newInstance(conf, null);
    try (var listener = new Listener(settings, new ExternalBlockHandler(conf, null, merger), bind)) {
      out.println(listener.announcement());
      out.flush();
      new CountDownLatch(1).await();
    }
  }
}
