"""Spark standalone, from the pyspark package."""

import sys
from pathlib import Path

from benches.peers.daemons import LOOPBACK, WORKERS, Daemons, free_port, is_listening
from benches.peers.peer import Peer

PROGRAM = Path(__file__).with_name("spark_program.py")


class Spark(Peer):
    name = "Spark"

    def start(self, daemons: Daemons) -> None:
        port = free_port()
        daemons.address = f"spark://{LOOPBACK}:{port}"
        daemons.env |= {
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_LOCAL_DIRS": str(daemons.folder),
            "SPARK_LOCAL_IP": LOOPBACK,
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        }
        local = ("--host", LOOPBACK, "--webui-port", "0")
        daemons.spawn("spark-class", "org.apache.spark.deploy.master.Master", *local, "--port", str(port))
        # A worker that finds no master waits for seconds before it tries again.
        daemons.wait_until(lambda: is_listening(port))
        for number in range(WORKERS):
            size = ("--cores", "1", "--memory", "2g", "--work-dir", str(daemons.folder / f"work-{number}"))
            daemons.spawn("spark-class", "org.apache.spark.deploy.worker.Worker", *local, *size, daemons.address)

    def has_all_workers(self, daemons: Daemons) -> bool:
        return daemons.logs().count("Successfully registered with master") == WORKERS

    def one_task_seconds(self, daemons: Daemons) -> float:
        return daemons.seconds(*_submit(daemons), "one")

    def true_rate(self, daemons: Daemons) -> float:
        return daemons.rate(600, *_submit(daemons), "true")

    def noop_rate(self, daemons: Daemons) -> float:
        return daemons.rate(4000, *_submit(daemons), "noop")

    def word_count_seconds(self, daemons: Daemons, text: Path) -> float:
        return daemons.seconds(*_submit(daemons), "words", text.absolute())


def _submit(daemons: Daemons) -> tuple[str | Path, ...]:
    return "spark-submit", "--master", daemons.address, "--conf", f"spark.driver.host={LOOPBACK}", PROGRAM
