"""Spark installations, and the test's end of spark_program.py."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from daemons import PATIENCE_SECONDS, Daemons

SMALL_AND_LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.executor.memory": "512m",
    "spark.sql.shuffle.partitions": "2",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # These JVMs live for seconds, so optimising costs more than it saves.
    "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


def as_options(settings: dict[str, str]) -> list[str]:
    """For spark-submit, on top of those that keep the tests small."""
    everything = SMALL_AND_LOCAL | {"spark.driver.memory": "512m"} | settings
    return [part for name, value in everything.items() for part in ("--conf", f"{name}={value}")]


@dataclass(frozen=True)
class Installation:
    venv: Path

    @staticmethod
    def of(version: str) -> "Installation":
        return Installation(Path(os.environ["SPARK35_VENV"] if version == "3.5" else sys.prefix))

    @property
    def home(self) -> Path:
        return next(self.venv.glob("lib/*/site-packages/pyspark"))

    @property
    def env(self) -> dict[str, str]:
        python = str(self.venv / "bin" / "python")
        return {"SPARK_HOME": str(self.home), "PYSPARK_PYTHON": python, "SPARK_LOCAL_IP": "127.0.0.1"}


class SparkError(Exception):
    pass


class Driver:
    def __init__(self, spark: Installation, folder: Path) -> None:
        self._log = folder / "driver.log"
        self._log_start = 0
        self.is_busy = False
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [spark.env["PYSPARK_PYTHON"], Path(__file__).with_name("spark_program.py")],
                env=os.environ | spark.env,
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self.call("launch", SMALL_AND_LOCAL | {"spark.jars": os.environ["HEARTH_SPARK_JAR"]})

    def start(self, daemons: Daemons, settings: dict[str, str]) -> str:
        """A new session. Returns its application's id."""
        self._log_start = self._log.stat().st_size
        token = {"spark.hearth.tokenFile": str(daemons.home / "token")}
        return str(self.call("start", daemons.spark_url, token | settings))

    def begin(self, method: str, *arguments: object) -> None:
        self.is_busy = True
        print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)

    def result(self) -> Any:
        assert self._process.stdout
        assert select.select([self._process.stdout], [], [], PATIENCE_SECONDS)[0], "the driver did not answer"
        answer = json.loads(self._process.stdout.readline())
        self.is_busy = False
        if "error" in answer:
            raise SparkError(answer["error"])
        return answer["result"]

    def call(self, method: str, *arguments: object) -> Any:
        self.begin(method, *arguments)
        return self.result()

    def log(self) -> str:
        """Since the session started."""
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def signal(self, number: int) -> None:
        """To the program and its JVM."""
        os.killpg(self._process.pid, number)

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None
