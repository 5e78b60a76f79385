"""A PySpark program that does as it is told, so that many tests share one driver JVM.

Each line of input is `[method, arguments]`, and each line of output is `{"result": ...}` or `{"error": ...}`.
"""

import json
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from pyspark import SparkConf, SparkContext, TaskContext
from pyspark.sql import SparkSession
from pyspark.sql.pandas.functions import pandas_udf


class Program:
    spark: SparkSession

    def __init__(self) -> None:
        self.shuffles: dict[str, Any] = {}

    @property
    def context(self) -> Any:
        return self.spark.sparkContext

    def launch(self, settings: dict[str, str]) -> None:
        """What the JVM is launched with holds for all its sessions, so no test's own settings may be among it."""
        SparkContext._ensure_initialized(conf=SparkConf().setAll(list(settings.items())))

    def start(self, master: str, settings: dict[str, str]) -> str:
        self.spark = SparkSession.builder.master(master).config(map=dict(settings)).getOrCreate()
        return str(self.context.applicationId)

    def stop(self) -> None:
        if SparkContext._active_spark_context:
            self.spark.stop()

    def is_stopped(self) -> bool:
        return bool(self.context._jsc.sc().isStopped())

    def ui(self) -> str:
        return str(self.context.uiWebUrl)

    def join(self) -> list[Any]:
        self.spark.range(1000).selectExpr("id % 3 AS shop", "id AS price").createOrReplaceTempView("sales")
        self.spark.sql("VALUES (0, 'Oslo'), (1, 'Lima') AS t(shop, city)").createOrReplaceTempView("shops")
        query = "SELECT /*+ MERGE(shops) */ city, sum(price) FROM sales JOIN shops USING (shop) GROUP BY 1 ORDER BY 1"
        return self.spark.sql(query).collect()

    def variable(self, name: str) -> Any:
        return self.context.parallelize([name], 1).map(lambda name: os.environ.get(name)).collect()[0]

    def sleep(self, seconds: int) -> Any:
        def task(length: int) -> int:
            time.sleep(length)
            return length

        return self.context.parallelize([seconds], 1).map(task).collect()[0]

    def gpus(self) -> Any:
        def addresses(_: int) -> list[str]:
            task = TaskContext.get()
            return task.resources()["gpu"].addresses if task else []

        return self.context.parallelize([0], 1).map(addresses).collect()[0]

    def sum_behind_gate(self, folder: str, tasks: int) -> int:
        """Each attempt adds to `attempts`, leaves a file named for its executor, and waits for the file `open`."""

        def attempt(number: int) -> tuple[int, int]:
            with Path(folder, "attempts").open("a") as attempts:
                print(number, file=attempts)
            Path(folder, f"executor-{os.environ['HEARTH_EXECUTOR_ID']}").touch()
            while not Path(folder, "open").exists():
                time.sleep(0.05)
            return 0, number

        pairs = self.context.parallelize(range(1, tasks + 1), tasks).map(attempt)
        return int(pairs.reduceByKey(lambda left, right: left + right, 1).collect()[0][1])

    def sums_until_open(self, folder: str, maps: int, reducers: int) -> list[tuple[int, int]]:
        """Two executors hold shuffle data, which slow tasks read and shuffle on, until the file `open` hurries them.

        Each attempt adds a line to the file `maps` or `reducers`, with its executor.
        """

        def note(name: str) -> None:
            with Path(folder, name).open("a") as attempts:
                print(os.environ["HEARTH_EXECUTOR_ID"], file=attempts)

        def spread(number: int) -> list[tuple[int, int]]:
            note("maps")
            while len(set(Path(folder, "maps").read_text().split())) < 2:
                time.sleep(0.05)
            return [(key, key * number) for key in range(reducers)]

        def dawdle(pairs: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
            note("reducers")
            if not Path(folder, "open").exists():
                time.sleep(2)
            keys, values = zip(*pairs, strict=True)
            return [(keys[0], sum(values))]

        pairs = self.context.parallelize(range(1, maps + 1), maps).flatMap(spread)
        return list(pairs.partitionBy(reducers, lambda key: key).mapPartitions(dawdle).partitionBy(1).collect())

    def shuffle_again(self, folder: str) -> Any:
        """Each call reads one and the same shuffle. Each attempt of its maps adds a line to the file `maps`."""

        def spread(number: int) -> tuple[int, int]:
            with Path(folder, "maps").open("a") as attempts:
                print(number, file=attempts)
            return number % 2, number

        if folder not in self.shuffles:
            self.shuffles[folder] = self.context.parallelize(range(4), 4).map(spread).groupByKey(2)
        return sorted(self.shuffles[folder].mapValues(sum).collect())

    def pandas_sum(self, tasks: int) -> Any:
        double = cast(Any, pandas_udf)(lambda numbers: numbers * 2, "long")
        return self.spark.range(0, 100_000, 1, tasks).select(double("id").alias("n")).groupBy().sum().collect()[0][0]

    def variable_of_jvm(self, name: str) -> Any:
        """PySpark sets some again for its own processes."""
        return self.spark.range(1).selectExpr(f"reflect('java.lang.System', 'getenv', '{name}')").collect()[0][0]

    def failed_tasks(self) -> int:
        """Over the whole session, whether or not they count towards `spark.task.maxFailures`."""
        context = self.context._jsc.sc()
        context.listenerBus().waitUntilEmpty()
        executors = context.statusStore().executorList(False)
        return sum(executors.apply(index).failedTasks() for index in range(executors.size()))

    def crash_executor(self) -> None:
        def kill_jvm(_: int) -> None:
            daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
            os.kill(int(daemon.rpartition(")")[2].split()[1]), 9)

        self.context.parallelize([0], 1).foreach(kill_jvm)

    def count_near(self, host: str) -> int:
        """Only Scala's API can give a partition a preferred location."""
        jvm = self.context._jvm
        partitions = jvm.PythonUtils.toSeq([jvm.scala.Tuple2("item", jvm.PythonUtils.toSeq([host]))])
        return int(self.context._jsc.sc().makeRDD(partitions, jvm.scala.reflect.ClassTag.Object()).count())

    def rack(self, host: str) -> Any:
        return self.context._jsc.sc().taskScheduler().getRackForHost(host).get()


if __name__ == "__main__":
    # The JVM shares standard output, so it gets standard error in its place.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    program = Program()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer = {"result": getattr(program, method)(*arguments)}
        except Exception as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), file=answers, flush=True)
