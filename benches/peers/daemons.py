"""A peer's processes."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

LOOPBACK = "127.0.0.1"
WORKERS = 2
START_SECONDS = 300


@dataclass
class Daemons:
    """The master is the first of `processes`, and the workers follow."""

    folder: Path
    env: dict[str, str]
    address: str = ""
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def spawn(self, *command: str | Path) -> None:
        with self._log(len(self.processes)).open("w") as log:
            self.processes.append(
                subprocess.Popen(command, env=self.env, cwd=self.folder, stdout=log, stderr=log, start_new_session=True)
            )

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not condition():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes):
                raise RuntimeError(f"a daemon did not start:\n{self.logs()}")
            time.sleep(0.002)

    def logs(self) -> str:
        return "".join(self._log(number).read_text() for number in range(len(self.processes)))

    def output(self, *command: str | Path) -> str:
        run = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, text=True, check=False)
        if run.returncode:
            raise RuntimeError(f"{command} failed: {run.stderr}")
        return run.stdout

    def seconds(self, *command: str | Path) -> float:
        start = time.perf_counter()
        self.output(*command)
        return time.perf_counter() - start

    def rate(self, tasks: int, *command: str | Path) -> float:
        """Tasks a second, of a program that is given their number and prints the seconds that they took."""
        return tasks / float(self.output(*command, str(tasks)))

    def _log(self, number: int) -> Path:
        return self.folder / f"daemon-{number}.log"


@contextmanager
def no_daemons() -> Iterator[Daemons]:
    """Whatever is spawned in it is killed at the end."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        daemons = Daemons(Path(folder), os.environ | {"TMPDIR": folder})
        try:
            yield daemons
        finally:
            for process in daemons.processes:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
