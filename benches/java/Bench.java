import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/**
 * {@code emberwire bench --json --step} on Spark's client, in a JVM that stays warm.
 *
 * <pre>Bench DIR PORT [KEY=VALUE]...</pre>
 *
 * <p>Each order on standard input is {@code WORKLOAD CONNECTIONS WARMUP_SECONDS SECONDS}.
 */
final class Bench {
  private Bench() {}

  public static void main(String[] args) {
    PrintStream out = System.out;
    System.setOut(System.err);
    try (var in = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      List<String> pairs = new ArrayList<>(List.of(args).subList(2, args.length));
      pairs.add("spark.shuffle.io.clientThreads=1");
      var workloads = new Workloads(new Settings(pairs), Integer.parseInt(args[1]), Path.of(args[0]));
      for (String order = in.readLine(); order != null; order = in.readLine()) {
        String[] words = order.split(" ");
        int connections = Integer.parseInt(words[1]);
        double warmup = Double.parseDouble(words[2]);
        if (warmup > 0) {
          workloads.run(words[0], connections, warmup);
        }
        out.println("ready");
        in.readLine();
        out.println(workloads.run(words[0], connections, Double.parseDouble(words[3])).toJson());
        in.readLine();
      }
      System.exit(0);
    } catch (Throwable e) {
      e.printStackTrace();
      System.exit(1);
    }
  }
}
