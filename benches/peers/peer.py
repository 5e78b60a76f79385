"""What is measured of another cluster manager."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benches.peers.daemons import Daemons, no_daemons


class Peer(ABC):
    name: str

    @abstractmethod
    def start(self, daemons: Daemons) -> None:
        """Starts a master and its workers, and returns as soon as it could take a job."""

    @abstractmethod
    def has_all_workers(self, daemons: Daemons) -> bool: ...

    @abstractmethod
    def one_task_seconds(self, daemons: Daemons) -> float: ...

    @abstractmethod
    def true_rate(self, daemons: Daemons) -> float:
        """`/bin/true` tasks a second."""

    @abstractmethod
    def noop_rate(self, daemons: Daemons) -> float:
        """Tasks a second that start no process."""

    def word_count_seconds(self, daemons: Daemons, text: Path) -> float | None:
        return None

    @contextmanager
    def cluster(self) -> Iterator[Daemons]:
        with no_daemons() as daemons:
            self.start(daemons)
            daemons.wait_until(lambda: self.has_all_workers(daemons))
            yield daemons

    def cold_start_seconds(self) -> float:
        with no_daemons() as daemons:
            start = time.perf_counter()
            self.start(daemons)
            self.one_task_seconds(daemons)
            return time.perf_counter() - start
