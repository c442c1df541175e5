import org.apache.spark.network.TransportContext;
import org.apache.spark.network.server.RpcHandler;
import org.apache.spark.network.server.TransportServer;

/** A running Spark server. */
final class Listener implements AutoCloseable {
  private final TransportContext context;
  private final TransportServer server;
  private final String host;

  Listener(Settings settings, RpcHandler handler, String bind) {
    int colon = bind.lastIndexOf(':');
    int port = Integer.parseInt(bind.substring(colon + 1));
    host = bind.substring(0, colon);
    context = new TransportContext(settings.conf(), handler);
    server = context.createServer(host, port, settings.serverBootstraps());
  }

  String announcement() {
    return "listening on " + host + ":" + server.getPort();
  }

  @Override
  public void close() {
    server.close();
    context.close();
  }
}
