import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.client.TransportClientFactory;
import org.apache.spark.network.server.RpcHandler;

/** Spark's client factory, and the loopback connections that it made. */
final class Dialler implements AutoCloseable {
  private final TransportContext context;
  private final TransportClientFactory factory;
  private final List<TransportClient> clients = new ArrayList<>();

  /** The handler gets the requests that servers send back. */
  Dialler(Settings settings, RpcHandler handler) {
    context = new TransportContext(settings.conf(), handler, false, true);
    factory = context.createClientFactory(settings.clientBootstraps("app-interop"));
  }

  TransportClient connect(int port) throws IOException, InterruptedException {
    TransportClient client = factory.createUnmanagedClient("127.0.0.1", port);
    clients.add(client);
    return client;
  }

  @Override
  public void close() {
    clients.forEach(TransportClient::close);
    factory.close();
    context.close();
  }
}
