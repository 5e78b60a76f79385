"""A stand-in for distributed training: the ranks fit y = 3x together, by averaging their gradients over TCP.

CHECKPOINT names the file to save to and to go on from. EPOCH_SECONDS is how long an epoch pretends to take.
"""

import argparse
import json
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import TextIO

EPOCHS = 40
LEARNING_RATE = 0.01


def meet(rank: int, ranks: int) -> list[TextIO]:
    """Rank 0 gets a link to each of the others, and they get one to it."""
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank == 0:
        with socket.create_server(("", port)) as server:
            return [server.accept()[0].makefile("rw") for _ in range(1, ranks)]
    while True:
        try:
            return [socket.create_connection((host, port)).makefile("rw")]
        except ConnectionRefusedError:
            time.sleep(0.05)


def sum_over_ranks(values: list[float], rank: int, links: list[TextIO]) -> list[float]:
    if rank == 0:
        others = [json.loads(link.readline()) for link in links]
        values = [sum(column) for column in zip(values, *others, strict=True)]
    for link in links:
        print(json.dumps(values), file=link, flush=True)
    return values if rank == 0 else list(json.loads(links[0].readline()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--ranks", type=int, required=True)
    arguments = parser.parse_args()
    rank, ranks = arguments.rank, arguments.ranks

    warned = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: warned.set())
    checkpoint = Path(os.environ.get("CHECKPOINT", "checkpoint.json"))
    first, weight = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0.0)
    links, own_samples = meet(rank, ranks), range(1 + rank, 9, ranks)
    print(f"rank {rank} starts at epoch {first} on {os.environ['HEARTH_NODE']}", flush=True)

    for epoch in range(first, EPOCHS):
        time.sleep(float(os.environ.get("EPOCH_SECONDS", "0")))
        gradient = sum(2 * x * (weight * x - 3 * x) for x in own_samples) / 8
        # A drain warns only the ranks on its node, so they agree on when to stop.
        gradient, warnings = sum_over_ranks([gradient, warned.is_set()], rank, links)
        weight -= LEARNING_RATE * gradient
        if warnings:
            if rank == 0:
                checkpoint.with_suffix(".new").write_text(json.dumps([epoch + 1, weight]))
                checkpoint.with_suffix(".new").replace(checkpoint)
            sum_over_ranks([], rank, links)
            sys.exit(f"rank {rank} stops, with epoch {epoch} saved")
    print(f"rank {rank} has learnt the weight {weight:.3f}")


if __name__ == "__main__":
    main()
