import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.util.TransportConf;

/**
 * The `serve` contract, with what it takes to observe every other kind of request.
 *
 * <ul>
 *   <li>The RPC "last one-way" is answered with the body of the latest one-way message.
 *   <li>The RPC "fail" fails with "asked to fail".
 *   <li>The RPC "check me" runs the checks on its sender, over the same connection, and is then
 *       answered with "checked".
 *   <li>Merged-block meta has the reduce id as its chunk count and the request's four fields as its
 *       body. A negative reduce id fails with "no such partition".
 * </ul>
 */
final class Probe extends FileServer {
  private volatile byte[] lastOneWay = {};

  Probe(TransportConf conf, Path dir) {
    super(conf, dir, true);
  }

  @Override
  public void receive(TransportClient client, ByteBuffer message, RpcResponseCallback reply) {
    switch (UTF_8.decode(message.duplicate()).toString()) {
      case "last one-way" -> reply.onSuccess(ByteBuffer.wrap(lastOneWay));
      case "fail" -> reply.onFailure(new IllegalStateException("asked to fail"));
      // The checks wait for answers that this thread has to read.
      case "check me" -> new Thread(() -> check(client, reply)).start();
      default -> super.receive(client, message, reply);
    }
  }

  @Override
  public void receive(TransportClient client, ByteBuffer oneWay) {
    lastOneWay = Link.bytes(oneWay);
  }

  @Override
  public MergedBlockMetaReqHandler getMergedBlockMetaReqHandler() {
    return (client, request, reply) -> {
      if (request.reduceId < 0) throw new IllegalArgumentException("no such partition");
      String fields =
          request.appId + " " + request.shuffleId + " " + request.shuffleMergeId + " " + request.reduceId;
      reply.onSuccess(request.reduceId, new NioManagedBuffer(UTF_8.encode(fields)));
    };
  }

  private void check(TransportClient client, RpcResponseCallback reply) {
    try {
      new Checks(conf, dir, client).probeContract();
      reply.onSuccess(UTF_8.encode("checked"));
    } catch (Exception | AssertionError e) {
      reply.onFailure(e);
    }
  }
}
