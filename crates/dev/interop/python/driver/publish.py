"""A live Spark driver that publishes a jar and a file, until standard input ends.

Usage: publish.py JAR FILE [KEY=VALUE]...

Prints the URL of the jar, then that of the file.
"""

import sys

from pyspark import SparkConf, SparkContext


def main() -> None:
    jar, file, *pairs = sys.argv[1:]
    # This master starts no executors. Under local[N], Spark would serve no files, and would make
    # up its own secret.
    conf = SparkConf().setMaster("local-cluster[0,1,1024]").setAppName("publish")
    conf.set("spark.ui.enabled", "false").set("spark.driver.host", "127.0.0.1")
    for pair in pairs:
        key, value = pair.split("=", 1)
        conf.set(key, value)

    with SparkContext(conf=conf) as context:
        scala = context._jsc.sc()
        scala.addJar(jar)
        context.addFile(file)
        print(scala.listJars().head(), scala.listFiles().head(), sep="\n", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
