"""Dask's own scheduler and workers."""

import sys
from pathlib import Path

from benches.peers.daemons import LOOPBACK, WORKERS, Daemons, free_port, is_listening
from benches.peers.peer import Peer

PROGRAM = Path(__file__).with_name("dask_program.py")


class Dask(Peer):
    name = "Dask"

    def start(self, daemons: Daemons) -> None:
        port = free_port()
        daemons.address = f"tcp://{LOOPBACK}:{port}"
        local = ("--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0")
        daemons.spawn("dask", "scheduler", *local, "--port", str(port))
        daemons.wait_until(lambda: is_listening(port))
        for _ in range(WORKERS):
            daemons.spawn("dask", "worker", daemons.address, *local, "--nthreads", "1", "--no-nanny")

    def has_all_workers(self, daemons: Daemons) -> bool:
        return daemons.logs().count("Registered to:") == WORKERS

    def one_task_seconds(self, daemons: Daemons) -> float:
        return daemons.seconds(*_submit(daemons), "one")

    def true_rate(self, daemons: Daemons) -> float:
        return daemons.rate(4000, *_submit(daemons), "true")

    def noop_rate(self, daemons: Daemons) -> float:
        return daemons.rate(7000, *_submit(daemons), "noop")


def _submit(daemons: Daemons) -> tuple[str | Path, ...]:
    # -I keeps this folder off the import path, where this file would hide Dask.
    return sys.executable, "-I", PROGRAM, daemons.address
