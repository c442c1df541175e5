import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.spark.network.client.TransportClientBootstrap;
import org.apache.spark.network.crypto.AuthClientBootstrap;
import org.apache.spark.network.crypto.AuthServerBootstrap;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.server.TransportServerBootstrap;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** Spark settings for the module "shuffle", and the bootstraps that they call for. */
final class Settings implements SecretKeyHolder {
  private final Map<String, String> values = new HashMap<>();

  /** Each pair is KEY=VALUE. */
  Settings(List<String> pairs) {
    for (String pair : pairs) {
      String[] parts = pair.split("=", 2);
      values.put(parts[0], parts[1]);
    }
  }

  TransportConf conf() {
    return new TransportConf("shuffle", new MapConfigProvider(values));
  }

  List<TransportClientBootstrap> clientBootstraps(String appId) {
    return authenticates() ? List.of(new AuthClientBootstrap(conf(), appId, this)) : List.of();
  }

  List<TransportServerBootstrap> serverBootstraps() {
    return authenticates() ? List.of(new AuthServerBootstrap(conf(), this)) : List.of();
  }

  @Override
  public String getSaslUser(String appId) {
    return "sparkSaslUser";
  }

  @Override
  public String getSecretKey(String appId) {
    return Objects.requireNonNull(values.get("spark.authenticate.secret"), "no secret is set");
  }

  private boolean authenticates() {
    return Boolean.parseBoolean(values.get("spark.authenticate"));
  }
}
