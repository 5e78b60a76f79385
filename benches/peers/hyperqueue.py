"""HyperQueue, where an `hq` is on PATH. Its server listens on every interface, under its own authentication."""

import json
import time

from benches.peers.daemons import LOOPBACK, WORKERS, Daemons
from benches.peers.peer import Peer


class HyperQueue(Peer):
    name = "HyperQueue"

    def start(self, daemons: Daemons) -> None:
        server = daemons.folder / "server"
        daemons.env["HQ_SERVER_DIR"] = str(server)
        daemons.spawn("hq", "server", "start", "--host", LOOPBACK)
        access = server / "hq-current" / "access.json"
        daemons.wait_until(lambda: access.exists() and access.stat().st_size)
        for _ in range(WORKERS):
            daemons.spawn("hq", "worker", "start", "--cpus", "1")

    def has_all_workers(self, daemons: Daemons) -> bool:
        return len(json.loads(daemons.output("hq", "worker", "list", "--output-mode", "json"))) == WORKERS

    def one_task_seconds(self, daemons: Daemons) -> float:
        return daemons.seconds("hq", "submit", "--wait", "/bin/true")

    def true_rate(self, daemons: Daemons) -> float:
        """Output is streamed into one log, which is HyperQueue's fast way to capture it."""
        tasks, stream = 10_000, daemons.folder / f"stream-{time.monotonic_ns()}"
        stream.mkdir()
        return tasks / daemons.seconds("hq", "submit", "--wait", f"--array=1-{tasks}", "--stream", stream, "/bin/true")
