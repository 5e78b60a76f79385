"""HyperQueue, where an `hq` is on PATH. Its server listens on every interface, under its own authentication."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benches.peers.daemons import LOOPBACK, WORKERS, Daemons, no_daemons


def is_installed() -> bool:
    return shutil.which("hq") is not None


@contextmanager
def cluster() -> Iterator[Daemons]:
    with no_daemons() as daemons:
        _start(daemons)
        listing = ("hq", "worker", "list", "--output-mode", "json")
        daemons.wait_until(lambda: len(json.loads(daemons.output(*listing))) == WORKERS)
        yield daemons


def cold_start_seconds() -> float:
    with no_daemons() as daemons:
        start = time.perf_counter()
        _start(daemons)
        one_task_seconds(daemons)
        return time.perf_counter() - start


def one_task_seconds(daemons: Daemons) -> float:
    return daemons.seconds("hq", "submit", "--wait", "/bin/true")


def true_rate(daemons: Daemons, tasks: int = 10_000) -> float:
    """Output is streamed into one log, which is HyperQueue's fast way to capture it."""
    stream = daemons.folder / f"stream-{time.monotonic_ns()}"
    stream.mkdir()
    return tasks / daemons.seconds("hq", "submit", "--wait", f"--array=1-{tasks}", "--stream", stream, "/bin/true")


def _start(daemons: Daemons) -> None:
    server = daemons.folder / "server"
    daemons.env["HQ_SERVER_DIR"] = str(server)
    daemons.spawn("hq", "server", "start", "--host", LOOPBACK)
    access = server / "hq-current" / "access.json"
    daemons.wait_until(lambda: access.exists() and access.stat().st_size)
    for _ in range(WORKERS):
        daemons.spawn("hq", "worker", "start", "--cpus", "1")
