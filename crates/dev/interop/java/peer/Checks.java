import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.spark.network.buffer.FileSegmentManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.util.TransportConf;

/** Every kind of request from Spark, with the answers compared to the folder that is served. */
final class Checks {
  private static final String LARGE = "large.bin";
  private static final List<String> FILES = List.of(LARGE, "empty.bin", "größe 🔥.bin");

  private final TransportConf conf;
  private final Path dir;
  private final Link link;

  Checks(TransportConf conf, Path dir, TransportClient client) {
    this.conf = conf;
    this.dir = dir;
    this.link = new Link(client);
  }

  void serveContract() throws Exception {
    rpcs();
    chunks(4096);
    chunks(100_000);
    streams();
    uploads();
  }

  void probeContract() throws Exception {
    serveContract();
    byte[] message = noise(1234);
    link.client().send(ByteBuffer.wrap(message));
    same(message, link.rpc("last one-way"), "one-way message");
    refused(link.rpc("fail"), "asked to fail");
    Link.Meta meta = await(link.meta("app-é", 1, 2, 3));
    if (!meta.equals(new Link.Meta(3, "app-é 1 2 3"))) throw new AssertionError(meta);
    refused(link.meta("app", 1, 2, -1), "no such partition");
  }

  void askToBeChecked() throws Exception {
    same("checked".getBytes(UTF_8), link.rpc("check me"), "verdict");
  }

  /** All at once, with frames that end around the block sizes of CTR, GCM and SASL. */
  private void rpcs() throws Exception {
    List<Integer> sizes = new ArrayList<>(List.of(0, 1, 200_000));
    for (int block : List.of(8192, 32752, 65536)) {
      sizes.addAll(List.of(block - 22, block - 21, block - 20));
    }
    List<Future<byte[]>> answers = sizes.stream().map(size -> link.rpc(noise(size))).toList();
    for (int i = 0; i < sizes.size(); i++) same(noise(sizes.get(i)), answers.get(i), "echo");
  }

  private void chunks(int size) throws Exception {
    byte[] content = read(LARGE);
    String[] opened = new String(await(link.rpc("open " + size + " " + LARGE)), UTF_8).split(" ");
    long id = Long.parseLong(opened[0]);
    int count = Integer.parseInt(opened[1]);
    if (count != (content.length + size - 1) / size) throw new AssertionError(count + " chunks");
    List<Future<byte[]>> answers = new ArrayList<>();
    for (int i = 0; i < count; i++) answers.add(link.chunk(id, i));
    for (int i = 0; i < count; i++) {
      int end = Math.min(content.length, (i + 1) * size);
      same(Arrays.copyOfRange(content, i * size, end), answers.get(i), "chunk " + i);
    }
    refused(link.chunk(id, count), "");
  }

  private void streams() throws Exception {
    Future<byte[]> missing = link.stream("/missing.bin");
    List<Future<byte[]>> answers = FILES.stream().map(name -> link.stream("/" + name)).toList();
    refused(missing, "missing.bin");
    for (int i = 0; i < FILES.size(); i++) same(read(FILES.get(i)), answers.get(i), FILES.get(i));
  }

  private void uploads() throws Exception {
    String folder = "from-spark-" + UUID.randomUUID();
    for (String name : FILES) {
      byte[] content = read(name);
      String fromMemory = folder + "/memory/" + name;
      String fromFile = folder + "/file/" + name;
      await(link.upload(fromMemory, new NioManagedBuffer(ByteBuffer.wrap(content))));
      var segment = new FileSegmentManagedBuffer(conf, dir.resolve(name).toFile(), 0, content.length);
      await(link.upload(fromFile, segment));
      same(content, read(fromMemory), fromMemory);
      same(content, read(fromFile), fromFile);
    }
  }

  private byte[] read(String name) throws Exception {
    return Files.readAllBytes(dir.resolve(name));
  }

  private static byte[] noise(int length) {
    byte[] data = new byte[length];
    new SplittableRandom(length).nextBytes(data);
    return data;
  }

  private static <T> T await(Future<T> answer) throws Exception {
    return answer.get(120, TimeUnit.SECONDS);
  }

  private static void same(byte[] expected, Future<byte[]> answer, String what) throws Exception {
    same(expected, await(answer), what);
  }

  private static void same(byte[] expected, byte[] actual, String what) {
    int at = Arrays.mismatch(expected, actual);
    if (at >= 0) {
      throw new AssertionError(what + " of " + expected.length + " bytes differs at byte " + at);
    }
  }

  /** A time-out is no refusal, and neither is a lost connection. */
  private void refused(Future<?> answer, String reason) throws Exception {
    try {
      await(answer);
    } catch (ExecutionException e) {
      if (!link.client().isActive() || !e.getCause().toString().contains(reason)) throw e;
      return;
    }
    throw new AssertionError("expected a failure: " + reason);
  }
}
