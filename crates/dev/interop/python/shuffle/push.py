"""Push-based shuffle, set up so that only right merged data gives the right rows."""

import os
from typing import Any

from checks import check, wait
from cluster import Cluster
from rows import MAPS, REDUCES
from workload import Shuffle

SETTINGS = {
    "spark.shuffle.push.enabled": "true",
    # The only way round Spark's rule that the master be YARN.
    "spark.testing": "true",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    # Otherwise the driver ignores what is merged of a shuffle as small as this.
    "spark.shuffle.push.minShuffleSizeToWait": "0",
    "spark.shuffle.push.results.timeout": "60s",
    "spark.shuffle.push.finalize.timeout": "60s",
}


def push(cluster: Cluster) -> None:
    """Merged chunks are fetched, and deleted with their shuffle."""
    shuffle = MergedShuffle(cluster, "localhost")
    shuffle.reduce_merged("Remote")
    check(len(cluster.files("shuffleMerged_.*")) == 3 * REDUCES, "the files are not on disk")
    cluster.scala.cleaner().get().doCleanupShuffle(shuffle.id, True)
    wait(lambda: not cluster.files("shuffleMerged_.*"), "the service to delete the files", 15)


def push_local(cluster: Cluster) -> None:
    """Executors read the merged files themselves, since the merger's host is spelled like theirs."""
    MergedShuffle(cluster, "127.0.0.1").reduce_merged("Local")


def push_kill(cluster: Cluster) -> None:
    """After the merge, the test gets to restart the service, and the executors are killed."""
    shuffle = MergedShuffle(cluster, "localhost")
    input("mapped\n")
    cluster.replace_executors()
    shuffle.reduce_merged("Remote")


class MergedShuffle(Shuffle):
    """Creating one runs its map stage and its merge, then zeroes the map output."""

    def __init__(self, cluster: Cluster, host: str) -> None:
        # Only YARN's scheduler names mergers.
        jvm: Any = cluster.context._jvm
        port = int(cluster.context.getConf().get("spark.shuffle.service.port") or 0)
        merger = jvm.org.apache.spark.storage.BlockManagerId.apply(
            "shuffle-push-merger", host, port, jvm.scala.Option.empty()
        )
        mergers = jvm.PythonUtils.toSeq([merger])
        super().__init__(cluster, lambda dependency: dependency.setMergerLocs(mergers))

        # The driver tells only the mergers that its tracker knows to remove a shuffle.
        tracker = _map_output_tracker(cluster)
        tracker.registerShufflePushMergerLocations(self.id, mergers)
        statuses = tracker.shuffleStatuses().apply(self.id).mergeStatuses()
        merged = sum(status.tracker().getCardinality() for status in statuses if status)
        check(merged == MAPS * REDUCES, f"only {merged} blocks were merged")

        self._size = 0
        for data in self.files("data"):
            size = data.stat().st_size
            self._size += size
            os.truncate(data, 0)
            os.truncate(data, size)

    def reduce_merged(self, where: str) -> None:
        stage = self.reduce()
        check(stage.shuffleMergedFetchFallbackCount() == 0, "a reducer fell back to map output")
        check(stage.shuffleCorruptMergedBlockChunks() == 0, "a merged chunk was corrupt")
        blocks, chunks, size = (
            getattr(stage, f"shuffleMerged{where}{figure}")()
            for figure in ("BlocksFetched", "ChunksFetched", "BytesRead")
        )
        check((blocks, size) == (MAPS * REDUCES, self._size), f"read {blocks} blocks, {size} bytes")
        check(chunks > REDUCES, f"{chunks} chunks: no partition has several")


def _map_output_tracker(cluster: Cluster) -> Any:
    """From a private field, since Py4J fails on any call to SparkEnv: it names a missing class."""
    scheduler = cluster.scala.dagScheduler()
    fields = scheduler.getClass().getDeclaredFields()
    field = next(field for field in fields if field.getName().endswith("mapOutputTracker"))
    field.setAccessible(True)
    return field.get(scheduler)
