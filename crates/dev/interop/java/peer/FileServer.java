import static java.nio.charset.StandardCharsets.UTF_8;

import io.netty.channel.Channel;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Iterator;
import java.util.stream.LongStream;
import org.apache.spark.network.buffer.FileSegmentManagedBuffer;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.StreamCallbackWithID;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.server.OneForOneStreamManager;
import org.apache.spark.network.server.RpcHandler;
import org.apache.spark.network.server.StreamManager;
import org.apache.spark.network.util.TransportConf;

/** The contract of `emberwire serve`, on Spark's transport. For tests: it follows links. */
class FileServer extends RpcHandler {
  private static final byte[] OPEN = "open ".getBytes(UTF_8);

  final TransportConf conf;
  final Path dir;
  private final boolean uploads;
  private final OneForOneStreamManager chunks = new OneForOneStreamManager();
  private final StreamManager streams = new Streams();

  FileServer(TransportConf conf, Path dir, boolean uploads) {
    this.conf = conf;
    this.dir = dir.toAbsolutePath().normalize();
    this.uploads = uploads;
  }

  @Override
  public void receive(TransportClient client, ByteBuffer message, RpcResponseCallback reply) {
    // Spark recycles the message on return, which may be before the reply is written.
    byte[] body = Link.bytes(message);
    if (body.length > OPEN.length && Arrays.equals(body, 0, OPEN.length, OPEN, 0, OPEN.length)) {
      String[] words = new String(body, UTF_8).split(" ", 3);
      if (words.length == 3 && words[1].matches("[0-9]+")) {
        body = open(client, Long.parseLong(words[1]), words[2]).getBytes(UTF_8);
      }
    }
    reply.onSuccess(ByteBuffer.wrap(body));
  }

  @Override
  public void receive(TransportClient client, ByteBuffer oneWay) {}

  @Override
  public StreamCallbackWithID receiveStream(
      TransportClient client, ByteBuffer meta, RpcResponseCallback reply) {
    if (!uploads) throw new UnsupportedOperationException("uploads are off");
    try {
      return new Upload(locate(new String(Link.bytes(meta), UTF_8)));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public StreamManager getStreamManager() {
    return streams;
  }

  private String open(TransportClient client, long chunkBytes, String name) {
    File file = locate(name).toFile();
    if (!file.isFile()) throw new IllegalArgumentException("no such file: " + name);
    long length = file.length();
    long count = (length + chunkBytes - 1) / chunkBytes;
    Iterator<ManagedBuffer> segments =
        LongStream.range(0, count)
            .map(index -> index * chunkBytes)
            .mapToObj(offset -> segment(file, offset, Math.min(chunkBytes, length - offset)))
            .iterator();
    return chunks.registerStream(client.getClientId(), segments, client.getChannel()) + " " + count;
  }

  private ManagedBuffer segment(File file, long offset, long length) {
    return new FileSegmentManagedBuffer(conf, file, offset, length);
  }

  private Path locate(String name) {
    Path path = dir.resolve(name.startsWith("/") ? name.substring(1) : name).normalize();
    if (!path.startsWith(dir)) throw new IllegalArgumentException("outside the folder: " + name);
    return path;
  }

  /** Leaves chunks to Spark's manager, which cannot parse a path as a stream id. */
  private final class Streams extends StreamManager {
    @Override
    public ManagedBuffer getChunk(long id, int index) {
      return chunks.getChunk(id, index);
    }

    @Override
    public ManagedBuffer openStream(String id) {
      File file = locate(id).toFile();
      return file.isFile() ? segment(file, 0, file.length()) : null;
    }

    @Override
    public void checkAuthorization(TransportClient client, long id) {
      chunks.checkAuthorization(client, id);
    }

    @Override
    public void connectionTerminated(Channel channel) {
      chunks.connectionTerminated(channel);
    }
  }
}
