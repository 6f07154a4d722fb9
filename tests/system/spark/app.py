"""The application of the checks: `app.py cache|hold|sleep MEBIBYTES`."""

import os
import sys
import time
from pathlib import Path

from pyspark import SparkContext, StorageLevel


def cache(spark: SparkContext, mebibytes: int) -> None:
    """Caches that much, in memory as far as there is room."""
    blocks = spark.range(mebibytes, numSlices=8).map(lambda _: os.urandom(1 << 20))
    assert blocks.persist(StorageLevel.MEMORY_AND_DISK).count() == mebibytes


def hold(spark: SparkContext, mebibytes: int) -> None:
    """Writes one record of that size, which an executor holds three times over."""
    record = spark.range(1, numSlices=1).map(lambda _: "x" * (mebibytes << 20))
    record.saveAsPickleFile("held", batchSize=1)


def sleep(spark: SparkContext, _: int) -> None:
    """Leaves the process id of a Python worker in `asleep`, and never ends."""
    note = Path("asleep").absolute()
    spark.range(1, numSlices=1).foreach(lambda _: (note.write_text(str(os.getpid())), time.sleep(3600)))


if __name__ == "__main__":
    with SparkContext() as context:
        {"cache": cache, "hold": hold, "sleep": sleep}[sys.argv[1]](context, int(sys.argv[2]))
