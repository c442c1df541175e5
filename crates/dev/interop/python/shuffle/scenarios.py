"""What a real application asks of a shuffle service. A scenario raises if a check fails."""

from collections.abc import Callable

import push
from checks import check, wait
from cluster import EXECUTORS, Cluster
from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]
from pyspark import StorageLevel
from pyspark.sql import SparkSession
from rows import MAPS, REDUCES, digest, rows_of
from workload import Shuffle, Source, measure

Scenario = Callable[[Cluster], None]


def kill(cluster: Cluster) -> None:
    """The executors are killed after the map stage, and nothing is recomputed."""
    shuffle = Shuffle(cluster)
    cluster.replace_executors()
    shuffle.reduce_through_service()


def restart(cluster: Cluster) -> None:
    """As `kill`, but before that, the test gets to restart the service or change it."""
    shuffle = Shuffle(cluster)
    input("mapped\n")
    cluster.replace_executors()
    shuffle.reduce_through_service()


def dynamic(cluster: Cluster) -> None:
    """Dynamic allocation releases all executors between the stages."""
    shuffle = Shuffle(cluster)
    # The minimum kept the first executors alive until both had registered.
    manager = cluster.scala.executorAllocationManager().get()
    fields = manager.getClass().getDeclaredFields()
    minimum = next(field for field in fields if field.getName().endswith("minNumExecutors"))
    minimum.setAccessible(True)
    minimum.setInt(manager, 0)
    wait(lambda: not cluster.executor_pids() and not cluster.executor_ids(), "zero executors")
    shuffle.reduce_through_service()


def batch(cluster: Cluster) -> None:
    """Adaptive execution joins partitions, and fetches ranges of them."""
    count, keys = 100_000, 5003
    frame = SparkSession(cluster.context).range(0, count, 1, MAPS)
    sums = frame.selectExpr(f"id % {keys} as k", "id").groupBy("k").sum("id")
    got, stage = measure(cluster, sums.collect)
    want = [(key, sum(range(key, count, keys))) for key in range(keys)]
    check(sorted(map(tuple, got)) == want, "the sums differ from those computed without Spark")
    fetches = stage.shuffleRemoteBlocksFetched() + stage.shuffleLocalBlocksFetched()
    check(fetches == MAPS * stage.numTasks() < MAPS * 40, f"{fetches} fetches: not batched")
    check(stage.shuffleRemoteBlocksFetched() > 0, "no range crossed the service")


def to_disk(cluster: Cluster) -> None:
    """As `kill`, with blocks streamed to disk."""
    shuffle = Shuffle(cluster)
    cluster.replace_executors()
    stage = shuffle.reduce_through_service()
    check(stage.shuffleRemoteBytesReadToDisk() == stage.shuffleRemoteBytesRead(), "not to disk")


def rdd(cluster: Cluster) -> None:
    """Cached partitions outlive their executors, and unpersisting deletes them."""
    source = Source(cluster)
    cached = source.rdd.persist(StorageLevel.DISK_ONLY)
    cached.count()
    cluster.replace_executors()
    got = cached.mapPartitions(digest).collect()
    check(got == [digest(rows_of(index))[0] for index in range(MAPS)], "the cached rows differ")
    source.check_computed_once()
    check(len(cluster.files(r"rdd_\d+_\d+")) == MAPS, "the cached blocks are not on disk")
    cached.unpersist(blocking=True)
    wait(lambda: not cluster.files(r"rdd_\d+_\d+"), "the service to delete the blocks", 15)


def remove(cluster: Cluster) -> None:
    """The driver has the service delete one shuffle of dead executors, and only that one."""
    doomed, kept = Shuffle(cluster), Shuffle(cluster)
    cluster.replace_executors()
    check(len(doomed.files("index|data")) == 2 * MAPS, "the shuffle's files are not on disk")
    cluster.scala.cleaner().get().doCleanupShuffle(doomed.id, True)
    wait(lambda: not doomed.files("index|data"), "the service to delete the files", 15)
    kept.reduce_through_service()


def host_local(cluster: Cluster) -> None:
    """Executors ask the service for their neighbours' directories, then read the files."""
    shuffle = Shuffle(cluster)
    cluster.replace_executors()
    local = shuffle.reduce().shuffleLocalBlocksFetched()
    check(local == MAPS * REDUCES, f"only {local} blocks were read from disk")


def replace(cluster: Cluster) -> None:
    """As `host_local`, while the test replaces the service from the start of the reduce stage."""
    shuffle = Shuffle(cluster)
    cluster.replace_executors()
    input("mapped\n")
    local = shuffle.reduce().shuffleLocalBlocksFetched()
    check(local == MAPS * REDUCES, f"only {local} blocks were read from disk")


def decommission(cluster: Cluster) -> None:
    """An executor hands its blocks to the other, which Spark 3.5 then names twice in a request."""
    shuffle = Shuffle(cluster)
    cluster.decommission_one()
    check(MAPS < len(shuffle.files("data")) < 2 * MAPS, "no executor has both kinds of blocks")
    shuffle.reduce()


def corrupt(cluster: Cluster) -> None:
    """Damaged data files are diagnosed as a disk issue."""
    shuffle = Shuffle(cluster)
    cluster.replace_executors()
    for path in shuffle.files("data"):
        with path.open("r+b") as data:
            data.write(b"damaged!")
    try:
        shuffle.rdd._jrdd.count()
    except Py4JJavaError as error:
        check("is corrupted due to DISK_ISSUE" in str(error), f"wrong diagnosis: {error}")
    else:
        raise AssertionError("the damaged blocks were read without an error")


SCENARIOS: dict[str, tuple[Scenario, dict[str, str]]] = {
    "kill": (kill, {}),
    "old-protocol": (kill, {"spark.shuffle.useOldFetchProtocol": "true"}),
    "restart": (restart, {"spark.shuffle.io.maxRetries": "3"}),
    "dynamic": (
        dynamic,
        {
            "spark.dynamicAllocation.enabled": "true",
            "spark.dynamicAllocation.shuffleTracking.enabled": "false",
            "spark.dynamicAllocation.minExecutors": str(EXECUTORS),
            "spark.dynamicAllocation.executorIdleTimeout": "1s",
            "spark.executor.cores": "1",
        },
    ),
    "batch": (
        batch,
        {
            "spark.sql.adaptive.coalescePartitions.initialPartitionNum": "40",
            "spark.sql.adaptive.coalescePartitions.minPartitionSize": "1k",
        },
    ),
    "to-disk": (to_disk, {"spark.network.maxRemoteBlockSizeFetchToMem": "1k"}),
    "rdd": (rdd, {"spark.shuffle.service.fetch.rdd.enabled": "true"}),
    "remove": (remove, {"spark.shuffle.service.removeShuffle": "true"}),
    "host-local": (host_local, {"spark.shuffle.readHostLocalDisk": "true"}),
    "replace": (replace, {"spark.shuffle.readHostLocalDisk": "true"}),
    "replace-remote": (restart, {}),
    "rotate": (restart, {}),
    "decommission": (
        decommission,
        {
            "spark.shuffle.readHostLocalDisk": "true",
            "spark.decommission.enabled": "true",
            "spark.storage.decommission.enabled": "true",
            "spark.storage.decommission.shuffleBlocks.enabled": "true",
        },
    ),
    "corrupt": (corrupt, {}),
    "push": (push.push, push.SETTINGS),
    "push-local": (push.push_local, push.SETTINGS),
    "push-kill": (push.push_kill, push.SETTINGS),
}
