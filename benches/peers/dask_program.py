"""dask_program.py SCHEDULER one | true TASKS | noop TASKS. The last two print their seconds."""

import subprocess
import sys
import time

from distributed import Client


def run_true(_: int) -> bytes:
    return subprocess.check_output("/bin/true")


def run_nothing(_: int) -> None:
    pass


def main(scheduler: str, work: str, tasks: str = "1") -> None:
    with Client(scheduler) as client:
        client.submit(run_true, 0).result()
        if work != "one":
            start = time.perf_counter()
            client.gather(client.map({"true": run_true, "noop": run_nothing}[work], range(int(tasks)), pure=False))
            print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
