import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.spark.network.server.TransportServer;

/**
 * Runs Spark's {@code ExternalShuffleIntegrationSuite} against the service on another port.
 *
 * <pre>Suite PORT COMMAND...</pre>
 *
 * <p>The suite starts a server of its own, and knows it only by its port. So that server is closed,
 * and made to report the other one. After each test the suite would end its application by a call, and
 * {@code COMMAND} does so instead. JUnit's annotations are found by name, so that this compiles without
 * them.
 */
final class Suite {
  private static final String NAME = "org.apache.spark.network.shuffle.ExternalShuffleIntegrationSuite";

  private Suite() {}

  public static void main(String[] args) throws Exception {
    Class<?> suite = Class.forName(NAME);
    invoke(suite, "BeforeAll", null);
    TransportServer server = (TransportServer) field(suite, "server").get(null);
    server.close();
    field(TransportServer.class, "port").setInt(server, Integer.parseInt(args[0]));

    int failures = 0;
    for (Method test : annotated(suite, "Test")) {
      Object instance = suite.getConstructor().newInstance();
      invoke(suite, "BeforeEach", instance);
      try {
        test.invoke(instance);
        System.out.println("passed " + test.getName());
      } catch (InvocationTargetException e) {
        System.out.println("FAILED " + test.getName());
        e.getCause().printStackTrace(System.out);
        failures++;
      }
      invoke(suite, "AfterEach", instance);
      new ProcessBuilder(Arrays.copyOfRange(args, 1, args.length)).start().waitFor();
    }
    System.exit(failures == 0 ? 0 : 1);
  }

  private static void invoke(Class<?> suite, String annotation, Object instance) throws Exception {
    for (Method method : annotated(suite, annotation)) {
      method.invoke(instance);
    }
  }

  private static List<Method> annotated(Class<?> suite, String name) {
    return Arrays.stream(suite.getMethods())
        .filter(
            method ->
                Arrays.stream(method.getAnnotations())
                    .anyMatch(found -> found.annotationType().getSimpleName().equals(name)))
        .sorted(Comparator.comparing(Method::getName))
        .collect(Collectors.toList());
  }

  private static Field field(Class<?> owner, String name) throws NoSuchFieldException {
    Field field = owner.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }
}
