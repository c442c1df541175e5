import java.util.Arrays;
import java.util.Locale;

/** What a workload did. Only one thread uses it at a time. */
final class Tally {
  long ops;
  long bytes;
  /** Leaves out housekeeping between transfers. */
  long nanos;
  /** What another connection did meanwhile. */
  Tally beside;

  private long[] latencies = new long[1 << 14];
  private int count;

  void record(long latencyNanos) {
    if (count == latencies.length) {
      latencies = Arrays.copyOf(latencies, 2 * count);
    }
    latencies[count++] = latencyNanos;
  }

  String toJson() {
    Arrays.sort(latencies, 0, count);
    return String.format(
        Locale.ROOT,
        "{\"seconds\":%f,\"ops\":%d,\"bytes\":%d,\"p50_us\":%f,\"p99_us\":%f,"
            + "\"beside_mib_per_s\":%s}",
        nanos / 1e9,
        ops,
        bytes,
        latencies[count / 2] / 1e3,
        latencies[(int) (count * 99L / 100)] / 1e3,
        beside == null ? null : beside.bytes * 1e9 / beside.nanos / (1 << 20));
  }
}
