"""spark-submit spark_program.py one | words FILE | true TASKS | noop TASKS. The last two print their seconds."""

import subprocess
import sys
import time
from typing import Any

from pyspark.sql import SparkSession, functions


def run_true(context: Any, tasks: int) -> None:
    context.range(tasks, numSlices=tasks).map(lambda _: subprocess.check_output("/bin/true")).collect()


def run_nothing(context: Any, tasks: int) -> None:
    """Inside the JVM, so that no task pays for a Python worker."""
    context._jsc.sc().range(0, tasks, 1, tasks).count()


def main(work: str, argument: str = "") -> None:
    spark = SparkSession.builder.getOrCreate()
    spark.sparkContext.setLogLevel("WARN")
    if work == "one":
        run_true(spark.sparkContext, 1)
    elif work == "words":
        words = spark.read.text(argument).select(functions.explode(functions.split("value", " ")).alias("word"))
        for word, count in words.groupBy("word").count().collect():
            print(word, count, sep="\t")
    else:
        run, tasks = {"true": run_true, "noop": run_nothing}[work], int(argument)
        # Both executors start and warm up before the clock does.
        while spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() < 3:
            time.sleep(0.1)
        run(spark.sparkContext, max(tasks // 10, 2))
        start = time.perf_counter()
        run(spark.sparkContext, tasks)
        print(time.perf_counter() - start)
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
