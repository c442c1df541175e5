import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.server.BlockPushNonFatalFailure;
import org.apache.spark.network.server.BlockPushNonFatalFailure.ReturnCode;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.BlockPushingListener;
import org.apache.spark.network.shuffle.ExternalBlockStoreClient;
import org.apache.spark.network.shuffle.MergeFinalizerListener;
import org.apache.spark.network.shuffle.MergedBlockMeta;
import org.apache.spark.network.shuffle.MergedBlocksMetaListener;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.network.shuffle.protocol.MergeStatuses;
import org.roaringbitmap.RoaringBitmap;

/** Spark's client behind the command line and the steps of {@code src/bin/push.rs}. */
final class Push {
  private static final int SUB_DIRS = 64;
  private static final int TIMEOUT_SECONDS = 120;
  /** Spark's defaults for one request, and for what one map task has in flight. */
  private static final int BATCH_BYTES = 3 << 20;
  private static final int WINDOW_BYTES = 48 << 20;

  private final List<ExternalBlockStoreClient> clients = new ArrayList<>();
  private final String host;
  private final int port;
  private final Path dir;
  private int shuffle;

  private Push(String address, Path dir) {
    host = address.substring(0, address.lastIndexOf(':'));
    port = Integer.parseInt(address.substring(host.length() + 1));
    this.dir = dir;
  }

  public static void main(String[] args) {
    PrintStream out = System.out;
    System.setOut(System.err);
    try {
      new Push(args[0], Path.of(args[1])).run(out);
      System.exit(0);
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }

  private void run(PrintStream out) throws Exception {
    for (int i = 0; i < SUB_DIRS; i++) {
      Files.createDirectories(dir.resolve("merge_manager/%02x".formatted(i)));
    }
    ExecutorService threads = Executors.newCachedThreadPool();
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = in.readLine()) != null; shuffle++) {
      int[] numbers = Stream.of(line.split(" ")).mapToInt(Integer::parseInt).toArray();
      Blocks blocks = new Blocks(numbers[0], numbers[1], numbers[2]);
      int connections = numbers[3];
      while (clients.size() < connections) {
        clients.add(register());
      }
      List<Callable<Void>> senders = new ArrayList<>();
      for (int i = 0; i < connections; i++) {
        int first = i;
        senders.add(() -> push(clients.get(first), blocks, first, connections));
      }
      out.println("ready");
      in.readLine();

      long began = System.nanoTime();
      for (Future<Void> sender : threads.invokeAll(senders)) {
        sender.get();
      }
      MergeStatuses statuses = finalizeMerge();
      double seconds = (System.nanoTime() - began) / 1e9;
      long merged = Stream.of(statuses.bitmaps).mapToLong(RoaringBitmap::getCardinality).sum();
      double share = (double) merged / blocks.maps / blocks.reduces;
      out.println("{\"seconds\":%s,\"ops\":%s,\"bytes\":%s,\"merged_share\":%s}"
          .formatted(seconds, merged, merged * blocks.size, share));
      in.readLine();

      for (int i = 0; i < statuses.reduceIds.length; i++) {
        long size = (long) blocks.size * statuses.bitmaps[i].getCardinality();
        Blocks.check(statuses.sizes[i] == size, "a size is wrong");
        verify(blocks, statuses.reduceIds[i], statuses.bitmaps[i]);
      }
      remove();
      out.println("verified");
    }
  }

  private ExternalBlockStoreClient register() throws IOException, InterruptedException {
    var settings =
        new Settings(List.of("spark.shuffle.io.maxRetries=0", "spark.shuffle.io.clientThreads=1"));
    var client = new ExternalBlockStoreClient(settings.conf(), settings, false, 1000L * TIMEOUT_SECONDS);
    client.init(dir.getFileName().toString());
    String[] dirs = {Files.createDirectories(dir.resolve("blocks")).toString()};
    String manager = "org.apache.spark.shuffle.sort.SortShuffleManager:{\"mergeDir\":\"merge_manager\"}";
    client.registerWithShuffleServer(host, port, "1", new ExecutorShuffleInfo(dirs, SUB_DIRS, manager));
    return client;
  }

  /** As map tasks do: batches of neighbouring partitions, in random order, under a window. */
  private Void push(ExternalBlockStoreClient client, Blocks blocks, int firstMap, int step)
      throws InterruptedException, IOException {
    int perBatch = BATCH_BYTES / blocks.size;
    int places = WINDOW_BYTES / blocks.size;
    Semaphore window = new Semaphore(places);
    AtomicReference<Throwable> failure = new AtomicReference<>();
    BlockPushingListener listener = new BlockPushingListener() {
      @Override
      public void onBlockPushSuccess(String id, ManagedBuffer data) {
        window.release();
      }

      @Override
      public void onBlockPushFailure(String id, Throwable error) {
        if (!(error instanceof BlockPushNonFatalFailure refusal
            && refusal.getReturnCode() == ReturnCode.BLOCK_APPEND_COLLISION_DETECTED)) {
          failure.set(error);
        }
        window.release();
      }
    };
    for (int map = firstMap; map < blocks.maps; map += step) {
      List<Integer> starts = new ArrayList<>();
      for (int start = 0; start < blocks.reduces; start += perBatch) {
        starts.add(start);
      }
      Collections.shuffle(starts, new Random(map));
      for (int start : starts) {
        String[] ids = new String[Math.min(perBatch, blocks.reduces - start)];
        ManagedBuffer[] data = new ManagedBuffer[ids.length];
        for (int i = 0; i < ids.length; i++) {
          ids[i] = "shufflePush_" + shuffle + "_0_" + map + "_" + (start + i);
          data[i] = new NioManagedBuffer(blocks.block(map, start + i));
        }
        Blocks.check(window.tryAcquire(ids.length, TIMEOUT_SECONDS, TimeUnit.SECONDS), "no answers");
        client.pushBlocks(host, port, ids, data, listener);
      }
    }
    Blocks.check(window.tryAcquire(places, TIMEOUT_SECONDS, TimeUnit.SECONDS), "no answers");
    if (failure.get() != null) {
      throw new IOException("a push failed", failure.get());
    }
    return null;
  }

  private MergeStatuses finalizeMerge() throws Exception {
    CompletableFuture<MergeStatuses> answer = new CompletableFuture<>();
    clients.get(0).finalizeShuffleMerge(host, port, shuffle, 0, new MergeFinalizerListener() {
      @Override
      public void onShuffleMergeSuccess(MergeStatuses statuses) {
        answer.complete(statuses);
      }

      @Override
      public void onShuffleMergeFailure(Throwable error) {
        answer.completeExceptionally(error);
      }
    });
    return answer.get(TIMEOUT_SECONDS, TimeUnit.SECONDS);
  }

  private void verify(Blocks blocks, int reduce, RoaringBitmap reported) throws Exception {
    RoaringBitmap[] bitmaps = chunkBitmaps(reduce);
    RoaringBitmap all = new RoaringBitmap();
    for (int chunk = 0; chunk < bitmaps.length; chunk++) {
      Blocks.check(!RoaringBitmap.intersects(all, bitmaps[chunk]), "a map is in two chunks");
      all.or(bitmaps[chunk]);
      CompletableFuture<RoaringBitmap> found = new CompletableFuture<>();
      String[] ids = {"shuffleChunk_" + shuffle + "_0_" + reduce + "_" + chunk};
      clients.get(0).fetchBlocks(host, port, "shuffle-push-merger", ids, new BlockFetchingListener() {
        @Override
        public void onBlockFetchSuccess(String id, ManagedBuffer data) {
          try {
            found.complete(blocks.mapsIn(data.nioByteBuffer(), reduce));
          } catch (IOException | RuntimeException error) {
            found.completeExceptionally(error);
          }
        }

        @Override
        public void onBlockFetchFailure(String id, Throwable error) {
          found.completeExceptionally(error);
        }
      }, null);
      RoaringBitmap maps = found.get(TIMEOUT_SECONDS, TimeUnit.SECONDS);
      Blocks.check(maps.equals(bitmaps[chunk]), ids[0] + " differs from its bitmap");
    }
    Blocks.check(all.equals(reported), "the chunks do not hold the maps that were reported");
  }

  private RoaringBitmap[] chunkBitmaps(int reduce) throws Exception {
    CompletableFuture<RoaringBitmap[]> answer = new CompletableFuture<>();
    clients.get(0).getMergedBlockMeta(host, port, shuffle, 0, reduce, new MergedBlocksMetaListener() {
      @Override
      public void onSuccess(int shuffleId, int mergeId, int reduceId, MergedBlockMeta meta) {
        try {
          answer.complete(meta.readChunkBitmaps());
        } catch (IOException | RuntimeException error) {
          answer.completeExceptionally(error);
        }
      }

      @Override
      public void onFailure(int shuffleId, int mergeId, int reduceId, Throwable error) {
        answer.completeExceptionally(error);
      }
    });
    return answer.get(TIMEOUT_SECONDS, TimeUnit.SECONDS);
  }

  /** Waits for the files to go, so that deleting does not run into the next measurement. */
  private void remove() throws InterruptedException {
    clients.get(0).removeShuffleMerge(host, port, shuffle, -1);
    int fewest = Integer.MAX_VALUE;
    long since = System.nanoTime();
    while (fewest > 0) {
      Thread.sleep(50);
      int left = 0;
      for (File subDir : dir.resolve("merge_manager").toFile().listFiles()) {
        left += subDir.list().length;
      }
      if (left < fewest) {
        fewest = left;
        since = System.nanoTime();
      }
      long stalled = TimeUnit.NANOSECONDS.toSeconds(System.nanoTime() - since);
      Blocks.check(stalled < TIMEOUT_SECONDS, left + " merged files are not being deleted");
    }
  }
}
