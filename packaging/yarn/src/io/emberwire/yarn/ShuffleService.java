package io.emberwire.yarn;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.server.api.ApplicationInitializationContext;
import org.apache.hadoop.yarn.server.api.ApplicationTerminationContext;
import org.apache.hadoop.yarn.server.api.AuxiliaryService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Takes the place of Spark's {@code YarnShuffleService} in a NodeManager.
 *
 * <p>Blocks are served by an {@code emberwire shuffle-service} process, which does not depend on this
 * JVM. The NodeManager's calls are noted in {@link Applications}, and a {@link Supervisor} passes them
 * on through a {@link Feed}.
 */
public final class ShuffleService extends AuxiliaryService {
  /** The NodeManager goes on starting after this, while the service does too. */
  private static final Duration START_WAIT = Duration.ofSeconds(30);
  /** One thread drives all containers. An executor retries its registration for longer than this. */
  private static final Duration SECRET_WAIT = Duration.ofSeconds(2);

  private static final Duration STOP_WAIT = Duration.ofSeconds(10);

  private final Applications applications = new Applications();
  private Supervisor supervisor;

  /** Called by the NodeManager. */
  public ShuffleService() {
    super("spark_shuffle");
  }

  @Override
  protected void serviceInit(Configuration conf) throws IOException, InterruptedException {
    Settings settings = new Settings(conf, getRecoveryPath());
    Logger log = LoggerFactory.getLogger(ShuffleService.class.getName() + settings.loggerSuffix());
    supervisor = new Supervisor(settings, applications, log);
    try {
      supervisor.start(START_WAIT);
    } catch (IOException e) {
      if (settings.stopOnFailure()) {
        throw e;
      }
    }
  }

  @Override
  protected void serviceStop() throws InterruptedException {
    if (supervisor != null) {
      supervisor.stop(STOP_WAIT);
    }
  }

  @Override
  public void initializeApplication(ApplicationInitializationContext context) {
    ByteBuffer given = context.getApplicationDataForService();
    byte[] data = new byte[given == null ? 0 : given.remaining()];
    if (given != null) {
      given.duplicate().get(data);
    }
    applications.start(context.getApplicationId().toString(), data, SECRET_WAIT);
  }

  @Override
  public void stopApplication(ApplicationTerminationContext context) {
    applications.end(context.getApplicationId().toString());
  }

  /** Given null, the NodeManager would refuse every container that names this service. */
  @Override
  public ByteBuffer getMetaData() {
    return ByteBuffer.allocate(0);
  }
}
