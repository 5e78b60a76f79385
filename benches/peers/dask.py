"""Dask's own scheduler and workers."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benches.peers.daemons import LOOPBACK, WORKERS, Daemons, free_port, is_listening, no_daemons

PROGRAM = Path(__file__).with_name("dask_program.py")


@contextmanager
def cluster() -> Iterator[Daemons]:
    with no_daemons() as daemons:
        _start(daemons)
        daemons.wait_until(lambda: daemons.logs().count("Registered to:") == WORKERS)
        yield daemons


def cold_start_seconds() -> float:
    with no_daemons() as daemons:
        start = time.perf_counter()
        _start(daemons)
        one_task_seconds(daemons)
        return time.perf_counter() - start


def one_task_seconds(daemons: Daemons) -> float:
    return daemons.seconds(*_submit(daemons), "one")


def true_rate(daemons: Daemons, tasks: int = 4000) -> float:
    return tasks / float(daemons.output(*_submit(daemons), "true", str(tasks)))


def noop_rate(daemons: Daemons, tasks: int = 7000) -> float:
    return tasks / float(daemons.output(*_submit(daemons), "noop", str(tasks)))


def _start(daemons: Daemons) -> None:
    port = free_port()
    daemons.address = f"tcp://{LOOPBACK}:{port}"
    local = ("--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0")
    daemons.spawn("dask", "scheduler", *local, "--port", str(port))
    daemons.wait_until(lambda: is_listening(port))
    for _ in range(WORKERS):
        daemons.spawn("dask", "worker", daemons.address, *local, "--nthreads", "1", "--no-nanny")


def _submit(daemons: Daemons) -> tuple[str | Path, ...]:
    # -I keeps this folder off the import path, where this file would hide Dask.
    return sys.executable, "-I", PROGRAM, daemons.address
