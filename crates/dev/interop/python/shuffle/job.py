"""Runs one scenario against the shuffle service that listens on 127.0.0.1.

Usage: job.py SCENARIO SCRATCH_DIR [KEY=VALUE]...

The service must accept directories below SCRATCH_DIR. Prints `passed` if every check held.
"""

import os
import signal
import sys
import traceback
from pathlib import Path

from cluster import Cluster
from scenarios import SCENARIOS


def main() -> None:
    name, scratch, *pairs = sys.argv[1:]
    scenario, settings = SCENARIOS[name]
    os.chdir(scratch)
    cluster = Cluster(Path(scratch), settings | dict(pair.split("=", 1) for pair in pairs))
    try:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
        cluster.start()
        # PySpark has taken SIGINT for itself, to cancel jobs.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        scenario(cluster)
    finally:
        cluster.stop()
    print("passed", flush=True)


if __name__ == "__main__":
    # A normal exit would run PySpark's hooks, which talk to the JVM that has just been killed.
    try:
        main()
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
