import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.YarnApplicationAttemptState;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.client.api.NMTokenCache;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * The master of any number of YARN applications, whose containers bring the service data that a test
 * chooses. Its argument is a {@code yarn-site.xml}. Each line of tab-separated words is an order, and
 * gets one line in answer.
 *
 * <pre>
 * submit                  gives the id of a new application
 * run APP SERVICE DATA    runs a container that exits at once, and waits for that
 * kill APP                ends the application
 * get URL                 gives the page
 * </pre>
 */
final class Master {
  private static final long POLL_MILLIS = 50;

  private final YarnConfiguration conf = new YarnConfiguration();
  private final YarnClient cluster = YarnClient.createYarnClient();
  private final Map<String, AMRMClient<ContainerRequest>> applications = new HashMap<>();

  private Master(String site) {
    conf.addResource(new Path(site));
    cluster.init(conf);
    cluster.start();
  }

  public static void main(String[] args) throws Exception {
    PrintStream out = System.out;
    System.setOut(System.err);
    Master master = new Master(args[0]);
    var orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try {
      for (String line; (line = orders.readLine()) != null; ) {
        out.println(master.follow(line.split("\t", -1)));
      }
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private String follow(String[] words) throws IOException, InterruptedException, YarnException {
    switch (words[0]) {
      case "submit" -> {
        return submit();
      }
      case "run" -> run(applications.get(words[1]), words[2], words[3]);
      case "kill" -> cluster.killApplication(ApplicationId.fromString(words[1]));
      case "get" -> {
        try (InputStream page = URI.create(words[1]).toURL().openStream()) {
          return new String(page.readAllBytes(), StandardCharsets.UTF_8).replace('\n', ' ');
        }
      }
      default -> throw new IllegalArgumentException("unknown order " + words[0]);
    }
    return "ok";
  }

  private String submit() throws IOException, InterruptedException, YarnException {
    ApplicationSubmissionContext context =
        cluster.createApplication().getApplicationSubmissionContext();
    context.setUnmanagedAM(true);
    context.setAMContainerSpec(launch(List.of(), Map.of()));
    ApplicationId id = cluster.submitApplication(context);
    while (cluster.getApplicationAttempts(id).stream()
        .noneMatch(a -> a.getYarnApplicationAttemptState() == YarnApplicationAttemptState.LAUNCHED)) {
      Thread.sleep(POLL_MILLIS);
    }

    UserGroupInformation user = UserGroupInformation.createRemoteUser(id.toString());
    user.addToken(cluster.getAMRMToken(id));
    AMRMClient<ContainerRequest> scheduler = AMRMClient.createAMRMClient();
    PrivilegedExceptionAction<?> register =
        () -> {
          scheduler.setNMTokenCache(new NMTokenCache());
          scheduler.init(conf);
          scheduler.start();
          return scheduler.registerApplicationMaster("127.0.0.1", 0, "");
        };
    user.doAs(register);
    applications.put(id.toString(), scheduler);
    return id.toString();
  }

  private void run(AMRMClient<ContainerRequest> scheduler, String service, String data)
      throws IOException, InterruptedException, YarnException {
    var request =
        new ContainerRequest(Resource.newInstance(128, 1), null, null, Priority.newInstance(1));
    scheduler.addContainerRequest(request);
    List<Container> granted = new ArrayList<>();
    while (!granted.addAll(scheduler.allocate(0).getAllocatedContainers())) {
      Thread.sleep(POLL_MILLIS);
    }
    scheduler.removeContainerRequest(request);
    Container container = granted.get(0);

    try (NMClient node = NMClient.createNMClient()) {
      node.setNMTokenCache(scheduler.getNMTokenCache());
      node.cleanupRunningContainersOnStop(false);
      node.init(conf);
      node.start();
      ByteBuffer bytes = StandardCharsets.UTF_8.encode(data);
      node.startContainer(container, launch(List.of("true"), Map.of(service, bytes)));
    }
    for (; ; Thread.sleep(POLL_MILLIS)) {
      for (var ended : scheduler.allocate(0).getCompletedContainersStatuses()) {
        if (ended.getContainerId().equals(container.getId())) {
          if (ended.getExitStatus() != 0) {
            throw new IOException("the container failed: " + ended);
          }
          return;
        }
      }
    }
  }

  private static ContainerLaunchContext launch(List<String> command, Map<String, ByteBuffer> data) {
    return ContainerLaunchContext.newInstance(Map.of(), Map.of(), command, data, null, Map.of());
  }
}
