"""Runs the map stage of a job, for a reducer that is not Spark's.

Usage: map_stage.py SCRATCH_DIR SERVICE_PORT

Prints what the driver knows of the output as one line of JSON, and keeps the files until its input
ends.
"""

import json
import os
import signal
import sys
import traceback
from pathlib import Path

from cluster import Cluster
from rows import REDUCES
from workload import Shuffle


def main(scratch: Path, port: str) -> None:
    os.chdir(scratch)
    cluster = Cluster(scratch, {"spark.shuffle.service.port": port})
    try:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
        cluster.start()
        shuffle = Shuffle(cluster)
        tracker = cluster.scala.taskScheduler().mapOutputTracker()
        status = tracker.shuffleStatuses().apply(shuffle.id)
        outputs = [
            {
                "exec_id": output.location().executorId(),
                "map_id": output.mapId(),
                "sizes": [output.getSizeForBlock(partition) for partition in range(REDUCES)],
            }
            for output in status.mapStatuses()
        ]
        app_id = cluster.context.applicationId
        report = {"app_id": app_id, "shuffle_id": shuffle.id, "outputs": outputs}
        print(json.dumps(report), flush=True)
        sys.stdin.read()
    finally:
        cluster.stop()


if __name__ == "__main__":
    # A normal exit would run PySpark's hooks, which talk to the JVM that has just been killed.
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
