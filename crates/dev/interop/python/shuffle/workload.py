"""A shuffle whose stages run one at a time, and whose result is known without Spark."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import rows
from checks import check, wait
from cluster import Cluster
from rows import MAPS, REDUCES

T = TypeVar("T")
# Spark's record of a stage, a Java object.
Stage = Any


class Source:
    """An RDD that counts how often its partitions are computed."""

    def __init__(self, cluster: Cluster) -> None:
        self._marks = Path(tempfile.mkdtemp(dir=cluster.local_dir.parent))
        cluster.context.addPyFile(rows.__file__)
        compute = partial(rows.compute, str(self._marks))
        self.rdd = cluster.context.parallelize(range(MAPS), MAPS).mapPartitionsWithIndex(compute)

    def check_computed_once(self) -> None:
        runs = len(list(self._marks.iterdir()))
        check(runs == MAPS, f"{MAPS} map tasks ran {runs} times")


class Shuffle:
    """Creating one runs its map stage, after `prepare` has seen its ShuffleDependency."""

    def __init__(self, cluster: Cluster, prepare: Callable[[Any], None] = lambda _: None) -> None:
        self._cluster = cluster
        self._source = Source(cluster)
        self.rdd = self._source.rdd.partitionBy(REDUCES, int)
        dependency = self.rdd._jrdd.rdd().dependencies().head()
        while dependency.getClass().getSimpleName() != "ShuffleDependency":
            dependency = dependency.rdd().dependencies().head()
        self.id: int = dependency.shuffleId()
        prepare(dependency)

        future = cluster.scala.submitMapStage(dependency)
        wait(future.isCompleted, "the map stage")
        future.value().get().get()  # Raises if the stage failed.

    def reduce(self) -> Stage:
        got, stage = measure(self._cluster, self.rdd.mapPartitions(rows.digest).collect)
        every = [row for index in range(MAPS) for row in rows.rows_of(index)]
        want = [rows.digest(r for r in every if r[0] % REDUCES == p)[0] for p in range(REDUCES)]
        check(got == want, "the shuffled rows differ from those computed without Spark")
        self._source.check_computed_once()
        return stage

    def reduce_through_service(self) -> Stage:
        stage = self.reduce()
        remote, local = stage.shuffleRemoteBlocksFetched(), stage.shuffleLocalBlocksFetched()
        check((remote, local) == (MAPS * REDUCES, 0), f"{remote} remote and {local} local blocks")
        stored = sum(path.stat().st_size for path in self.files("data"))
        check(stage.shuffleRemoteBytesRead() == stored, "bytes fetched differ from bytes on disk")
        return stage

    def files(self, extension: str) -> list[Path]:
        return self._cluster.files(rf"shuffle_{self.id}_\d+_0\.({extension})")


def measure(cluster: Cluster, action: Callable[[], T]) -> tuple[T, Stage]:
    """Runs an action, and gives its result and its last stage."""
    cluster.context.setJobGroup("measured", "")
    result = action()
    cluster.scala.listenerBus().waitUntilEmpty()
    tracker = cluster.context.statusTracker()
    job = tracker.getJobInfo(max(tracker.getJobIdsForGroup("measured")))
    assert job is not None
    stage = cluster.scala.statusStore().lastStageAttempt(max(job.stageIds))
    check(stage.attemptId() == 0 and stage.numFailedTasks() == 0, "the stage was retried")
    return result, stage
