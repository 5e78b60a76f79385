"""Spark standalone, from the pyspark package."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from benches.peers.daemons import LOOPBACK, WORKERS, Daemons, free_port, is_listening, no_daemons

PROGRAM = Path(__file__).with_name("spark_program.py")


@contextmanager
def cluster() -> Iterator[Daemons]:
    with _no_daemons() as daemons:
        _start(daemons)
        daemons.wait_until(lambda: daemons.logs().count("Successfully registered with master") == WORKERS)
        yield daemons


def cold_start_seconds() -> float:
    with _no_daemons() as daemons:
        start = time.perf_counter()
        _start(daemons)
        one_task_seconds(daemons)
        return time.perf_counter() - start


def one_task_seconds(daemons: Daemons) -> float:
    return daemons.seconds(*_submit(daemons), "one")


def true_rate(daemons: Daemons, tasks: int = 600) -> float:
    return tasks / float(daemons.output(*_submit(daemons), "true", str(tasks)))


def noop_rate(daemons: Daemons, tasks: int = 4000) -> float:
    return tasks / float(daemons.output(*_submit(daemons), "noop", str(tasks)))


def word_count_seconds(daemons: Daemons, text: Path) -> float:
    return daemons.seconds(*_submit(daemons), "words", text.absolute())


def _no_daemons() -> AbstractContextManager[Daemons]:
    rest_off = "-Dspark.master.rest.enabled=false"
    return no_daemons(SPARK_LOCAL_IP=LOOPBACK, PYSPARK_PYTHON=sys.executable, SPARK_MASTER_OPTS=rest_off)


def _start(daemons: Daemons) -> None:
    port = free_port()
    daemons.address = f"spark://{LOOPBACK}:{port}"
    daemons.env["SPARK_LOCAL_DIRS"] = str(daemons.folder)
    local = ("--host", LOOPBACK, "--webui-port", "0")
    daemons.spawn("spark-class", "org.apache.spark.deploy.master.Master", *local, "--port", str(port))
    # A worker that finds no master waits for seconds before it tries again.
    daemons.wait_until(lambda: is_listening(port))
    for number in range(WORKERS):
        size = ("--cores", "1", "--memory", "2g", "--work-dir", str(daemons.folder / f"work-{number}"))
        daemons.spawn("spark-class", "org.apache.spark.deploy.worker.Worker", *local, *size, daemons.address)


def _submit(daemons: Daemons) -> tuple[str | Path, ...]:
    return "spark-submit", "--master", daemons.address, "--conf", f"spark.driver.host={LOOPBACK}", PROGRAM
