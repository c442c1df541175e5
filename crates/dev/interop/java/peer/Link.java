import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.client.ChunkReceivedCallback;
import org.apache.spark.network.client.MergedBlockMetaResponseCallback;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.StreamCallback;
import org.apache.spark.network.client.TransportClient;

/** Spark's client, with futures in place of callbacks. */
record Link(TransportClient client) {
  record Meta(int chunks, String body) {}

  static byte[] bytes(ByteBuffer buffer) {
    byte[] copy = new byte[buffer.remaining()];
    buffer.get(copy);
    return copy;
  }

  Future<byte[]> rpc(String text) {
    return rpc(text.getBytes(UTF_8));
  }

  Future<byte[]> rpc(byte[] body) {
    Answer answer = new Answer();
    client.sendRpc(ByteBuffer.wrap(body), answer);
    return answer;
  }

  Future<byte[]> chunk(long stream, int index) {
    Answer answer = new Answer();
    client.fetchChunk(stream, index, answer);
    return answer;
  }

  Future<byte[]> upload(String name, ManagedBuffer body) {
    Answer answer = new Answer();
    client.uploadStream(new NioManagedBuffer(UTF_8.encode(name)), body, answer);
    return answer;
  }

  Future<byte[]> stream(String name) {
    CompletableFuture<byte[]> result = new CompletableFuture<>();
    ByteArrayOutputStream received = new ByteArrayOutputStream();
    client.stream(name, new StreamCallback() {
      @Override
      public void onData(String id, ByteBuffer data) {
        received.writeBytes(bytes(data));
      }

      @Override
      public void onComplete(String id) {
        if (id.equals(name)) result.complete(received.toByteArray());
        else onFailure(id, new AssertionError("the stream id came back as " + id));
      }

      @Override
      public void onFailure(String id, Throwable e) {
        result.completeExceptionally(e);
      }
    });
    return result;
  }

  Future<Meta> meta(String appId, int shuffleId, int mergeId, int reduceId) {
    CompletableFuture<Meta> result = new CompletableFuture<>();
    var callback = new MergedBlockMetaResponseCallback() {
      @Override
      public void onSuccess(int chunks, ManagedBuffer body) {
        try {
          result.complete(new Meta(chunks, UTF_8.decode(body.nioByteBuffer()).toString()));
        } catch (IOException e) {
          onFailure(e);
        }
      }

      @Override
      public void onFailure(Throwable e) {
        result.completeExceptionally(e);
      }
    };
    client.sendMergedBlockMetaReq(appId, shuffleId, mergeId, reduceId, callback);
    return result;
  }

  private static final class Answer extends CompletableFuture<byte[]>
      implements RpcResponseCallback, ChunkReceivedCallback {
    @Override
    public void onSuccess(ByteBuffer body) {
      complete(bytes(body));
    }

    @Override
    public void onFailure(Throwable e) {
      completeExceptionally(e);
    }

    @Override
    public void onSuccess(int index, ManagedBuffer body) {
      try {
        onSuccess(body.nioByteBuffer());
      } catch (IOException e) {
        onFailure(e);
      }
    }

    @Override
    public void onFailure(int index, Throwable e) {
      onFailure(e);
    }
  }
}
