import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.util.LongAccumulator;
import scala.Tuple2;

/**
 * A Spark application that takes orders on standard input, and prints `done ORDER` after each.
 *
 * <p>`sum` runs the one shuffle, whose map tasks must run only the first time. `occupy` starts a
 * task that never ends, and so keeps an executor.
 */
public final class Driver {
  private static final int ROWS = 20_000;
  private static final int KEYS = 101;
  private static final int MAPS = 4;
  private static final int REDUCES = 3;

  public static void main(String[] args) throws IOException {
    try (JavaSparkContext context = new JavaSparkContext()) {
      List<Long> rows = LongStream.range(0, ROWS).boxed().collect(Collectors.toList());
      Map<Long, Long> expected = new HashMap<>();
      rows.forEach(row -> expected.merge(row % KEYS, row, Long::sum));

      LongAccumulator mapped = context.sc().longAccumulator();
      JavaPairRDD<Long, Long> sums =
          context
              .parallelize(rows, MAPS)
              .mapToPair(
                  row -> {
                    mapped.add(1);
                    return new Tuple2<>(row % KEYS, row);
                  })
              .reduceByKey(Long::sum, REDUCES);
      System.out.println("application " + context.sc().applicationId());

      BufferedReader orders =
          new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String order = orders.readLine(); order != null; order = orders.readLine()) {
        if (order.equals("occupy")) {
          context.parallelize(rows, 1).foreachAsync(row -> Thread.sleep(Long.MAX_VALUE));
        } else if (!expected.equals(new HashMap<>(sums.collectAsMap()))) {
          throw new AssertionError("the sums differ from those computed without Spark");
        } else if (mapped.sum() != ROWS) {
          throw new AssertionError(ROWS + " rows were mapped " + mapped.sum() + " times");
        }
        System.out.println("done " + order);
      }
    }
  }
}
