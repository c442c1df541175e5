import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.ExternalBlockStoreClient;

/**
 * A reducer on Spark's block client, which asks as Spark's does by default: in requests of a fifth
 * of the bound, in random order, with the bound in flight.
 *
 * <pre>Reducer PORT APP_ID BOUND</pre>
 *
 * Each line "SHUFFLE EXECUTORS MAPS PARTITIONS SIZE" is answered with "BYTES NANOSECONDS".
 */
final class Reducer implements BlockFetchingListener {
  private record Request(String executor, List<String> blocks) {}

  private final BlockingQueue<ManagedBuffer> results = new LinkedBlockingQueue<>();
  private final ExternalBlockStoreClient client;
  private final int port;
  private final long bound;

  private Reducer(int port, String appId, long bound) {
    this.port = port;
    this.bound = bound;
    Settings settings = new Settings(List.of());
    client = new ExternalBlockStoreClient(settings.conf(), settings, false, 5000);
    client.init(appId);
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    PrintStream out = System.out;
    System.setOut(System.err);
    Reducer reducer = new Reducer(Integer.parseInt(args[0]), args[1], Long.parseLong(args[2]));
    var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      int[] job = List.of(line.split(" ")).stream().mapToInt(Integer::parseInt).toArray();
      long start = System.nanoTime();
      long bytes = reducer.fetch(reducer.plan(job[0], job[1], job[2], job[3], job[4]), job[4]);
      out.println(bytes + " " + (System.nanoTime() - start));
      out.flush();
    }
    reducer.client.close();
  }

  private Queue<Request> plan(int shuffle, int executors, int maps, int partitions, int size) {
    List<Request> requests = new ArrayList<>();
    for (int executor = 0; executor < executors; executor++) {
      List<String> blocks = null;
      for (int block = 0; block < maps * partitions; block++) {
        if (blocks == null || (long) blocks.size() * size >= bound / 5) {
          blocks = new ArrayList<>();
          requests.add(new Request(Integer.toString(executor), blocks));
        }
        blocks.add("shuffle_" + shuffle + "_" + block / partitions + "_" + block % partitions);
      }
    }
    Collections.shuffle(requests, new Random(1));
    return new ArrayDeque<>(requests);
  }

  private long fetch(Queue<Request> requests, long size) throws InterruptedException {
    long inFlight = 0;
    long bytes = 0;
    while (inFlight > 0 || !requests.isEmpty()) {
      while (!requests.isEmpty() && inFlight + requests.peek().blocks().size() * size <= bound) {
        Request request = requests.remove();
        inFlight += request.blocks().size() * size;
        String[] blocks = request.blocks().toArray(String[]::new);
        client.fetchBlocks("127.0.0.1", port, request.executor(), blocks, this, null);
      }
      ManagedBuffer block = results.take();
      bytes += block.size();
      inFlight -= size;
      block.release();
    }
    return bytes;
  }

  @Override
  public void onBlockFetchSuccess(String id, ManagedBuffer block) {
    results.add(block.retain());
  }

  @Override
  public void onBlockFetchFailure(String id, Throwable cause) {
    cause.printStackTrace();
    System.exit(1);
  }
}
