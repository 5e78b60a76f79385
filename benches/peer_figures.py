"""All the figures of the other cluster managers, measured once a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benches.peers import dask, hyperqueue, spark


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
        peers: dict[str, Any] = {"HyperQueue": hyperqueue} if hyperqueue.is_installed() else {}
        for name, peer in (peers | {"Dask": dask, "Spark": spark}).items():
            figures.cold_start[name] = peer.cold_start_seconds()
            with peer.cluster() as cluster:
                figures.idle_master_mib[name] = cluster.memory_mib()[0]
                figures.one_task[name] = peer.one_task_seconds(cluster)
                figures.true_rate[name] = peer.true_rate(cluster)
                if peer is not hyperqueue:
                    figures.noop_rate[name] = peer.noop_rate(cluster)
                if peer is spark:
                    figures.word_count[name] = spark.word_count_seconds(cluster, text)
        return figures
