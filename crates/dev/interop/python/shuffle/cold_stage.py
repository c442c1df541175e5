"""Times the reduce stages of a real job, for `cargo xtask bench --compare`.

Usage: cold_stage.py SCRATCH_DIR SERVICE_PORT STAGES

It runs that many map stages and one more, and replaces the executors, so that every block comes
from the service. It warms the new ones on the spare shuffle. For each line of input, it then keeps
to the steps of `emberwire bench --json --step` with a shuffle that has never been fetched.
"""

import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path

from checks import check, wait
from cluster import EXECUTORS, Cluster
from pyspark.sql import SparkSession
from workload import measure

MAPS, REDUCES, ROWS = 50, 100, 150_000
# A kilobyte that does not compress, which makes blocks of about 30 kB.
ROW = "array(" + ", ".join(f"xxhash64(id, {column})" for column in range(120)) + ")"
SETTINGS = {
    "spark.master": f"local-cluster[{EXECUTORS},8,1024]",
    "spark.executor.memory": "1g",
    "spark.shuffle.sort.bypassMergeThreshold": "0",
    "spark.sql.adaptive.enabled": "false",
}


class ColdShuffle:
    """Creating one runs its map stage. No row passes through Python."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        rows = SparkSession(cluster.context).range(0, ROWS, 1, MAPS).selectExpr("id", ROW)
        self._rdd = rows.repartition(REDUCES, "id")._jdf.queryExecution().executedPlan().execute()
        future = cluster.scala.submitMapStage(self._rdd.dependencies().head())
        wait(future.isCompleted, "the map stage")
        future.value().get().get()  # Raises if the stage failed.

    def reduce(self) -> dict[str, float]:
        def count() -> float:
            start = time.monotonic()
            check(self._rdd.count() == ROWS, "rows are missing")
            return time.monotonic() - start

        seconds, stage = measure(self._cluster, count)
        blocks = stage.shuffleRemoteBlocksFetched()
        check(blocks == MAPS * REDUCES, f"{blocks} blocks came from the service")
        return {"seconds": seconds, "ops": blocks, "bytes": stage.shuffleRemoteBytesRead()}


def main(scratch: Path, port: str, stages: int) -> None:
    os.chdir(scratch)
    cluster = Cluster(scratch, SETTINGS | {"spark.shuffle.service.port": port})
    try:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
        cluster.start()
        spare, *shuffles = [ColdShuffle(cluster) for _ in range(stages + 1)]
        cluster.replace_executors()
        for _ in range(3):
            spare.reduce()
        print("warm", flush=True)
        while sys.stdin.readline():
            print("ready", flush=True)
            sys.stdin.readline()
            print(json.dumps(shuffles.pop().reduce()), flush=True)
            sys.stdin.readline()
    finally:
        cluster.stop()


if __name__ == "__main__":
    # A normal exit would run PySpark's hooks, which talk to the JVM that has just been killed.
    try:
        main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
