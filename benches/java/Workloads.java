import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.apache.spark.network.buffer.FileSegmentManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.StreamCallback;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.server.NoOpRpcHandler;

/** The workloads of {@code emberwire bench}, on connections that share one event loop. */
final class Workloads {
  private final Settings settings;
  private final int port;
  private final DataFile warm;
  private final DataFile cold;
  private final Dialler dialler;
  private final List<TransportClient> clients = new ArrayList<>();
  private Workloads neighbour;

  Workloads(Settings settings, int port, Path folder) {
    this.settings = settings;
    this.port = port;
    warm = new DataFile(folder, "big.bin");
    cold = new DataFile(folder, "big.bin.cold");
    dialler = new Dialler(settings, new NoOpRpcHandler());
  }

  Tally run(String workload, int connections, double seconds) throws Exception {
    while (clients.size() < connections) {
      clients.add(dialler.connect(port));
    }
    Tally tally = new Tally();
    long start = System.nanoTime();
    long deadline = start + (long) (seconds * 1e9);
    FutureTask<Tally> beside =
        switch (workload) {
          case "rpc_beside_bulk" -> startBeside("download", seconds);
          case "rpc_beside_cold" -> startBeside("chunk_cold", seconds);
          default -> null;
        };
    do {
      pass(workload, connections, tally, deadline);
    } while (System.nanoTime() < deadline);
    tally.nanos += System.nanoTime() - start;
    tally.beside = beside == null ? null : beside.get();
    return tally;
  }

  private void pass(String workload, int connections, Tally tally, long end) throws Exception {
    switch (workload) {
      case "rpc_1024" -> pump(1, c -> new Pump.Rpcs(c, tally, 1024, end));
      case "rpc_128" -> pump(1, c -> new Pump.Rpcs(c, tally, 128, end));
      case "rpc_connections" -> pump(connections, c -> new Pump.Rpcs(c, tally, 16, end));
      case "rpc_pingpong", "rpc_beside_bulk", "rpc_beside_cold" ->
          pump(1, c -> new Pump.Rpcs(c, tally, 1, end));
      case "chunk_4k" -> pump(1, c -> new Pump.Chunks(c, tally, 64, end, warm, 4 << 10, true));
      case "chunk_64k" -> pump(1, c -> new Pump.Chunks(c, tally, 64, end, warm, 64 << 10, true));
      case "chunk_1m" -> pump(1, c -> new Pump.Chunks(c, tally, 16, end, warm, 1 << 20, true));
      case "chunk_connections" ->
          pump(connections, c -> new Pump.Chunks(c, tally, 2, end, warm, 64 << 10, true));
      case "chunk_cold" -> {
        long start = System.nanoTime();
        cold.evict();
        tally.nanos -= System.nanoTime() - start;
        pump(1, c -> new Pump.Chunks(c, tally, 64, end, cold, 64 << 10, false));
      }
      case "download" -> download(tally);
      case "upload" -> upload(tally);
      default -> throw new IllegalArgumentException("unknown workload " + workload);
    }
  }

  private FutureTask<Tally> startBeside(String workload, double seconds) {
    if (neighbour == null) {
      neighbour = new Workloads(settings, port, warm.folder());
    }
    FutureTask<Tally> task = new FutureTask<>(() -> neighbour.run(workload, 1, seconds));
    new Thread(task).start();
    return task;
  }

  private void pump(int connections, Function<TransportClient, Pump> maker) throws Exception {
    List<Pump> pumps = clients.stream().limit(connections).map(maker).toList();
    clients.get(0).getChannel().eventLoop().execute(() -> pumps.forEach(Pump::start));
    for (Pump pump : pumps) {
      await(pump.done);
    }
  }

  private void download(Tally tally) throws Exception {
    long start = System.nanoTime();
    CompletableFuture<Long> done = new CompletableFuture<>();
    StreamCallback callback =
        new StreamCallback() {
          private long offset;

          @Override
          public void onData(String id, ByteBuffer data) {
            DataFile.check(offset, data.remaining(), i -> data.get(data.position() + i));
            offset += data.remaining();
          }

          @Override
          public void onComplete(String id) {
            done.complete(offset);
          }

          @Override
          public void onFailure(String id, Throwable cause) {
            done.completeExceptionally(cause);
          }
        };
    clients.get(0).stream(warm.name(), callback);
    if (await(done) != warm.length()) {
      throw new IllegalStateException("a download has the wrong length");
    }
    transferred(tally, start);
  }

  private void upload(Tally tally) throws Exception {
    String name = "bench-" + UUID.randomUUID();
    var body = new FileSegmentManagedBuffer(settings.conf(), warm.path().toFile(), 0, warm.length());
    long start = System.nanoTime();
    CompletableFuture<Void> done = new CompletableFuture<>();
    RpcResponseCallback callback =
        new RpcResponseCallback() {
          @Override
          public void onSuccess(ByteBuffer answer) {
            done.complete(null);
          }

          @Override
          public void onFailure(Throwable cause) {
            done.completeExceptionally(cause);
          }
        };
    clients.get(0).uploadStream(new NioManagedBuffer(UTF_8.encode(name)), body, callback);
    await(done);
    transferred(tally, start);
    long checking = System.nanoTime();
    warm.checkAndRemoveCopy(name);
    tally.nanos -= System.nanoTime() - checking;
  }

  private void transferred(Tally tally, long start) {
    tally.record(System.nanoTime() - start);
    tally.ops++;
    tally.bytes += warm.length();
  }

  private static <T> T await(Future<T> future) throws Exception {
    return future.get(2, TimeUnit.MINUTES);
  }
}
