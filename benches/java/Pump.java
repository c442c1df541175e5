import static java.nio.charset.StandardCharsets.UTF_8;

import io.netty.buffer.ByteBuf;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.client.ChunkReceivedCallback;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.TransportClient;

/**
 * Keeps requests in flight on one connection. Each is sent from the event loop as an answer
 * arrives, and no answer is copied: Spark's client at its fastest.
 */
abstract class Pump {
  final TransportClient client;
  final Tally tally;
  final CompletableFuture<Void> done = new CompletableFuture<>();

  private final int depth;
  private final long deadline;
  private final long[] sentAt;
  private long limit;
  private long sent;
  private long received;

  Pump(TransportClient client, Tally tally, int depth, long deadline) {
    this.client = client;
    this.tally = tally;
    this.depth = depth;
    this.deadline = deadline;
    sentAt = new long[depth];
  }

  /** Called on the event loop. */
  abstract void start();

  abstract void request(long index);

  /** Called when the last answer of a {@link #run} has come, before the deadline. */
  abstract void exhausted();

  /** Makes {@code count} requests, unless time runs out. */
  final void run(long count) {
    limit = count;
    sent = 0;
    received = 0;
    fill();
  }

  /** The index of the next answer, since they come in order. */
  final long expected() {
    return received;
  }

  final void answered() {
    if (isTimed(received)) {
      long now = System.nanoTime();
      tally.record(now - sentAt[(int) (received % depth)]);
      if (now >= deadline) {
        limit = sent;
      }
    }
    tally.ops++;
    if (++received < limit) {
      fill();
    } else if (System.nanoTime() < deadline) {
      exhausted();
    } else {
      done.complete(null);
    }
  }

  private void fill() {
    while (sent < Math.min(limit, received + depth)) {
      if (isTimed(sent)) {
        sentAt[(int) (sent % depth)] = System.nanoTime();
      }
      request(sent++);
    }
  }

  private boolean isTimed(long index) {
    return depth < 16 || index % 13 == 0;
  }

  /** Echoes of 64 bytes. */
  static final class Rpcs extends Pump implements RpcResponseCallback {
    private static final ByteBuffer[] BODIES = new ByteBuffer[2048];

    static {
      for (int i = 0; i < BODIES.length; i++) {
        BODIES[i] = ByteBuffer.allocateDirect(64);
        for (int j = 0; j < 8; j++) {
          BODIES[i].putLong(8 * j, DataFile.word(8L * i + j));
        }
      }
    }

    Rpcs(TransportClient client, Tally tally, int depth, long deadline) {
      super(client, tally, depth, deadline);
    }

    @Override
    void start() {
      run(Long.MAX_VALUE);
    }

    @Override
    void request(long index) {
      client.sendRpc(BODIES[(int) (index % BODIES.length)].duplicate(), this);
    }

    @Override
    void exhausted() {
      start();
    }

    @Override
    public void onSuccess(ByteBuffer echo) {
      if (echo.equals(BODIES[(int) (expected() % BODIES.length)])) {
        answered();
      } else {
        onFailure(new IllegalStateException("RPC " + expected() + " was not echoed"));
      }
    }

    @Override
    public void onFailure(Throwable cause) {
      done.completeExceptionally(cause);
    }
  }

  /** The chunks of a file: once, or again and again. */
  static final class Chunks extends Pump implements RpcResponseCallback, ChunkReceivedCallback {
    private final String name;
    private final long length;
    private final int size;
    private final boolean repeats;
    private long stream;

    Chunks(
        TransportClient client,
        Tally tally,
        int depth,
        long deadline,
        DataFile file,
        int size,
        boolean repeats) {
      super(client, tally, depth, deadline);
      this.name = file.name();
      this.length = file.length();
      this.size = size;
      this.repeats = repeats;
    }

    @Override
    void start() {
      client.sendRpc(UTF_8.encode("open " + size + " " + name), this);
    }

    @Override
    void request(long index) {
      client.fetchChunk(stream, (int) index, this);
    }

    @Override
    void exhausted() {
      if (repeats) {
        start();
      } else {
        done.complete(null);
      }
    }

    @Override
    public void onSuccess(ByteBuffer opened) {
      String[] words = UTF_8.decode(opened).toString().split(" ");
      stream = Long.parseLong(words[0]);
      run(Long.parseLong(words[1]));
    }

    @Override
    public void onSuccess(int index, ManagedBuffer body) {
      try {
        long offset = expected() * size;
        if (body.size() != Math.min(size, length - offset)) {
          throw new IllegalStateException("chunk " + index + " has " + body.size() + " bytes");
        }
        ByteBuf bytes = (ByteBuf) body.convertToNetty();
        DataFile.check(offset, bytes.readableBytes(), i -> bytes.getByte(bytes.readerIndex() + i));
        bytes.release();
        tally.bytes += body.size();
        answered();
      } catch (IOException | IllegalStateException e) {
        onFailure(e);
      }
    }

    @Override
    public void onFailure(int index, Throwable cause) {
      onFailure(cause);
    }

    @Override
    public void onFailure(Throwable cause) {
      done.completeExceptionally(cause);
    }
  }
}
