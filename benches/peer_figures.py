"""All the figures of the other cluster managers, measured once a run."""

from dataclasses import dataclass, field
from pathlib import Path

from benches.cluster import resident_mib
from benches.peers.dask import Dask
from benches.peers.spark import Spark


@dataclass
class PeerFigures:
    """Each maps a peer's name to its figure."""

    cold_start: dict[str, float] = field(default_factory=dict)
    one_task: dict[str, float] = field(default_factory=dict)
    true_rate: dict[str, float] = field(default_factory=dict)
    noop_rate: dict[str, float] = field(default_factory=dict)
    word_count: dict[str, float] = field(default_factory=dict)
    idle_master_mib: dict[str, float] = field(default_factory=dict)

    @classmethod
    def measure(cls, text: Path) -> "PeerFigures":
        figures = cls()
        for peer in (Dask(), Spark()):
            figures.cold_start[peer.name] = peer.cold_start_seconds()
            with peer.cluster() as cluster:
                figures.idle_master_mib[peer.name] = resident_mib(cluster.processes[0].pid, "VmRSS")
                figures.one_task[peer.name] = peer.one_task_seconds(cluster)
                figures.true_rate[peer.name] = peer.true_rate(cluster)
                figures.noop_rate[peer.name] = peer.noop_rate(cluster)
                if seconds := peer.word_count_seconds(cluster, text):
                    figures.word_count[peer.name] = seconds
        return figures
