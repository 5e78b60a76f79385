"""Three masters on loopback: what a failover takes, and what they cost."""

import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

from benches.cluster import Hearth, fresh_hearth
from benches.many_jobs import wait_until

TASK = ("submit", "--", "/bin/true")


@dataclass
class Trio:
    hearth: Hearth
    # By address.
    masters: dict[str, subprocess.Popen[bytes]]

    def leader(self) -> dict[str, str]:
        leader: dict[str, str] = next(each for each in self.hearth.json("masters") if each["role"] == "leader")
        return leader

    def term(self) -> int:
        token = (self.hearth.home / "token").read_text().strip()
        with urlopen(Request(f"{self.leader()['url']}/metrics", headers={"Authorization": f"Bearer {token}"})) as page:
            return next(int(line.split()[1]) for line in page if line.startswith(b"hearth_master_term"))


@contextmanager
def fresh_trio(binary: Path) -> Iterator[Trio]:
    """Commands are given a follower, since that is the master which started last."""
    with fresh_hearth(binary) as hearth:
        hearth.start(workers=2)
        first = hearth.json("masters")[0]["address"]
        masters = {first: hearth.daemons[0]}
        for folder in ("second", "third"):
            hearth.start_daemon(
                "master", "--webui-port", "0", "--join", first, "--state-dir", f"{hearth.home}/{folder}"
            )
            [address] = {each["address"] for each in hearth.json("masters")} - set(masters)
            masters[address] = hearth.daemons[-1]
        wait_until(hearth, lambda status: all(worker["state"] == "alive" for worker in status["workers"]), "status")
        hearth.seconds(*TASK)
        yield Trio(hearth, masters)


def failover(binary: Path, how: signal.Signals | None) -> float:
    """The seconds from a signal to the leader, or else from `hand-over`, to the end of a task submitted then."""
    with fresh_trio(binary) as trio:
        leader = trio.masters[trio.leader()["address"]]
        start = time.perf_counter()
        if how:
            leader.send_signal(how)
        else:
            trio.hearth.output("masters", "hand-over")
        trio.hearth.seconds(*TASK)
        return time.perf_counter() - start
