import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.FileOutputStream;
import java.io.OutputStream;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.security.KeyStore;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.TreeMap;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.internal.config.package$;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.netty.SparkTransportConf;
import org.apache.spark.network.server.NoOpRpcHandler;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.network.util.TransportConf;
import org.apache.spark.util.Utils;
import scala.Option;

/**
 * Loads settings with the classes that Spark's shuffle service uses, and says what they come to.
 *
 * <p>The arguments are a PKCS#12 store with its password, then folders. Each folder holds
 * spark-defaults.conf and variables.json, and gets spark.json. If TLS is on it also gets a key
 * store that only the passwords that Spark found will open.
 */
public final class Oracle {
  private static final ObjectMapper JSON = new ObjectMapper();

  private Oracle() {}

  public static void main(String[] args) throws Exception {
    KeyStore.PasswordProtection password = new KeyStore.PasswordProtection(args[1].toCharArray());
    KeyStore store = KeyStore.getInstance(new File(args[0]), password.getPassword());
    KeyStore.Entry identity = store.getEntry(store.aliases().nextElement(), password);
    // The usual 10,000 rounds would take most of the test's time.
    for (String use : List.of("certPbe", "keyPbe", "mac")) {
      System.setProperty("keystore.pkcs12." + use + "IterationCount", "10");
    }
    Properties atStart = (Properties) System.getProperties().clone();

    for (String name : List.of(args).subList(2, args.length)) {
      File folder = new File(name);
      System.setProperties((Properties) atStart.clone());
      Map<String, Object> verdict;
      try {
        verdict = load(folder, identity);
      } catch (Exception refusal) {
        verdict = Map.of("refusal", text(refusal.toString()));
      }
      JSON.writeValue(new File(folder, "spark.json"), verdict);
    }
  }

  private static Map<String, Object> load(File folder, KeyStore.Entry identity) throws Exception {
    Map<String, String> variables =
        JSON.readValue(new File(folder, "variables.json"), new TypeReference<>() {});
    for (String name :
        List.of("SPARK_DAEMON_JAVA_OPTS", "SPARK_WORKER_OPTS", "SPARK_SHUFFLE_OPTS")) {
      define(variables.getOrDefault(name, ""));
    }
    SparkConf spark = new WithVariables(variables);
    Utils.loadDefaultSparkProperties(spark, new File(folder, "spark-defaults.conf").getPath());
    SecurityManager security =
        new SecurityManager(spark, Option.empty(), package$.MODULE$.AUTH_SECRET_FILE());
    TransportConf conf =
        SparkTransportConf.fromSparkConf(
            spark, "shuffle", 0, Option.empty(), Option.apply(security.getRpcSSLOptions()));
    if (conf.sslRpcEnabled() && conf.sslRpcKeyStore() != null) {
      writeKeyStore(folder, conf, identity);
    }
    // This opens the keys.
    new TransportContext(conf, new NoOpRpcHandler(), true).close();

    Map<String, String> written = new TreeMap<>();
    for (scala.Tuple2<String, String> setting : spark.getAll()) {
      written.put(text(setting._1()), text(setting._2()));
    }
    Map<String, Object> verdict = new TreeMap<>();
    verdict.put("written", written);
    verdict.put("values", values(spark, security, conf));
    try {
      verdict.put("secret", text(security.getSecretKey()));
    } catch (IllegalArgumentException noSecret) {
      verdict.put("secret", null);
    }
    return verdict;
  }

  /** Under the keys, and in the form, of {@code emberwire shuffle-service --check}. */
  private static Map<String, String> values(
      SparkConf spark, SecurityManager security, TransportConf conf) {
    Map<String, Object> all = new TreeMap<>();
    all.put("spark.authenticate", security.isAuthenticationEnabled());
    all.put("spark.shuffle.service.port", spark.get(package$.MODULE$.SHUFFLE_SERVICE_PORT()));
    all.put(
        "spark.shuffle.service.db.enabled", spark.get(package$.MODULE$.SHUFFLE_SERVICE_DB_ENABLED()));
    all.put("spark.shuffle.io.connectionTimeout", conf.connectionTimeoutMs() / 1000 + "s");
    all.put("spark.network.auth.rpcTimeout", conf.authRTTimeoutMs() / 1000 + "s");
    all.put("spark.shuffle.io.backLog", orSystem(conf.backLog()));
    all.put("spark.shuffle.io.receiveBuffer", orSystem(conf.receiveBuf()));
    all.put("spark.shuffle.io.sendBuffer", orSystem(conf.sendBuf()));
    all.put("spark.shuffle.io.enableTcpKeepAlive", conf.enableTcpKeepAlive());
    all.put("spark.shuffle.io.lazyFD", conf.lazyFileDescriptor());
    long chunks = conf.maxChunksBeingTransferred();
    all.put("spark.shuffle.maxChunksBeingTransferred", chunks == Long.MAX_VALUE ? "no limit" : chunks);
    String cache = "spark.shuffle.service.index.cache.size";
    if (spark.contains(cache)) {
      all.put(cache, JavaUtils.byteStringAsBytes(conf.get(cache, null)));
    }
    if (security.isAuthenticationEnabled()) {
      all.put("spark.network.crypto.enabled", conf.encryptionEnabled());
      all.put("spark.network.sasl.serverAlwaysEncrypt", conf.saslServerAlwaysEncrypt());
      all.put("spark.authenticate.enableSaslEncryption", conf.saslEncryption());
      if (conf.encryptionEnabled()) {
        all.put("spark.network.crypto.cipher", conf.cipherTransformation());
        all.put("spark.network.crypto.authEngineVersion", conf.authEngineVersion());
        all.put("spark.network.crypto.saslFallback", conf.saslFallback());
      }
    }
    all.put("spark.ssl.rpc.enabled", conf.sslRpcEnabled());
    if (conf.sslRpcEnabled()) {
      all.put("spark.ssl.rpc.protocol", conf.sslRpcProtocol());
      all.put("spark.ssl.rpc.enabledAlgorithms", String.join(",", conf.sslRpcRequestedCiphers()));
      if (conf.sslRpcPrivateKey() != null && conf.sslRpcCertChain() != null) {
        all.put("spark.ssl.rpc.privateKey", conf.sslRpcPrivateKey());
        all.put("spark.ssl.rpc.certChain", conf.sslRpcCertChain());
      } else {
        all.put("spark.ssl.rpc.keyStore", conf.sslRpcKeyStore());
      }
    }
    Map<String, String> texts = new TreeMap<>();
    all.forEach((key, value) -> texts.put(key, value == null ? "" : text(value.toString())));
    return texts;
  }

  /** Does with the options what the launcher and the JVM would. */
  private static void define(String options) throws ReflectiveOperationException {
    Method split =
        Class.forName("org.apache.spark.launcher.CommandBuilderUtils")
            .getDeclaredMethod("parseOptionString", String.class);
    split.setAccessible(true);
    for (Object word : (List<?>) split.invoke(null, options)) {
      if (word.toString().startsWith("-D")) {
        String[] pair = word.toString().substring(2).split("=", 2);
        System.setProperty(pair[0], pair.length == 2 ? pair[1] : "");
      }
    }
  }

  private static void writeKeyStore(File folder, TransportConf conf, KeyStore.Entry identity)
      throws Exception {
    String ofStore = conf.sslRpcKeyStorePassword();
    String ofKey = conf.sslRpcKeyPassword() == null ? ofStore : conf.sslRpcKeyPassword();
    if (ofKey == null || !folder.equals(conf.sslRpcKeyStore().getParentFile())) {
      return;
    }
    // Java's PKCS#12 takes only printable ASCII.
    boolean plain = ofKey.equals(ofStore) && ofKey.matches("[ -~]+");
    KeyStore store = KeyStore.getInstance(plain ? "PKCS12" : "JKS");
    store.load(null, null);
    store.setEntry("key", identity, new KeyStore.PasswordProtection(ofKey.toCharArray()));
    try (OutputStream file = new FileOutputStream(conf.sslRpcKeyStore())) {
      store.store(file, (ofStore == null ? "known to nobody" : ofStore).toCharArray());
    }
  }

  private static Object orSystem(int value) {
    return value > 0 ? value : "the system's";
  }

  /** A string as its bytes would reach a peer. */
  private static String text(String string) {
    return string == null
        ? null
        : new String(string.getBytes(StandardCharsets.UTF_8), StandardCharsets.UTF_8);
  }

  /** One JVM plays every case, and cannot change its own environment. */
  private static final class WithVariables extends SparkConf {
    private static final long serialVersionUID = 1;
    private final transient Map<String, String> variables;

    WithVariables(Map<String, String> variables) {
      this.variables = variables;
    }

    @Override
    public String getenv(String name) {
      return variables.get(name);
    }
  }
}
