"""Many separate detached jobs, as a workflow engine submits them, and what each executor costs."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benches.cluster import Hearth, fresh_hearth, seconds
from benches.usage import Usage, hearth_processes

PATIENCE_SECONDS = 600


def wait_until(hearth: Hearth, holds: Callable[[Any], bool], *listing: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds(hearth.json(*listing)):
        if time.monotonic() > deadline:
            raise RuntimeError(f"gave up waiting on hearth {listing}")
        time.sleep(0.05)


def submit_in_a_loop(hearth: Hearth, jobs: int, *command: str) -> None:
    loop = f'for _ in $(seq {jobs}); do "$0" submit --detach -- "$@" || exit; done'
    seconds("sh", "-c", loop, hearth.binary, *command, env=hearth.env)


def usage(hearth: Hearth) -> Usage:
    return Usage.of(hearth_processes([daemon.pid for daemon in hearth.daemons]))


def pass_through(binary: Path, jobs: int, homes: Path) -> float:
    """The seconds from the first submission until every job has ended. Each must have run.

    Its home stays in `homes`. For minutes after files were deleted, ext4 without a journal is slow to make new ones.
    """
    with ExitStack() as stack:
        hearth = Hearth(binary, Path(tempfile.mkdtemp(dir=homes)), stack)
        hearth.start(workers=2)
        ran = hearth.home / "ran"
        start = time.perf_counter()
        submit_in_a_loop(hearth, jobs, "sh", "-c", 'echo >> "$0"', str(ran))
        wait_until(hearth, lambda status: all(app["finished"] for app in status["applications"]), "status")
        taken = time.perf_counter() - start
        if ran.stat().st_size != jobs:
            raise RuntimeError(f"{ran.stat().st_size} of {jobs} jobs ran")
        return taken


def while_waiting(binary: Path, jobs: int) -> tuple[Usage, float]:
    """All of Hearth's processes while one job holds both cores and `jobs` wait, and the median seconds of `status`."""
    with fresh_hearth(binary) as hearth:
        hearth.start(workers=2)
        hearth.output("submit", "--detach", "--name", "holder", "--array", "1-2", "--", "sleep", "1d")
        wait_until(hearth, lambda holder: holder["tasks"]["running"] == 2, "status", "holder")
        submit_in_a_loop(hearth, jobs, "/bin/true")
        if sum(app["state"] == "waiting" for app in hearth.json("status")["applications"]) != jobs:
            raise RuntimeError("not all jobs wait")
        status = sorted(hearth.seconds("status") for _ in range(11))[5]
        return usage(hearth), status


def while_running(binary: Path, tasks: int, *flags: str) -> Usage:
    """All of Hearth's processes while one detached job runs that many tasks on one worker."""
    with fresh_hearth(binary) as hearth:
        hearth.start(workers=1, cores=tasks)
        hearth.output("submit", "--detach", "--name", "wide", "--array", f"1-{tasks}", *flags, "--", "sleep", "1d")
        wait_until(hearth, lambda wide: wide["tasks"]["running"] == tasks, "status", "wide")
        return usage(hearth)


def executor_cost(binary: Path, executors: int = 64) -> tuple[float, float]:
    """The MiB and the descriptors that each further executor of one running task adds, with its keeper and worker."""

    def run_more(hearth: Hearth, name: str) -> Usage:
        hearth.spawn(binary, "submit", "--name", name, "--array", f"1-{executors}", "--", "sleep", "1d")

        def all_run(status: Any) -> bool:
            return any(app["name"] == name and app["tasks"]["running"] == executors for app in status["applications"])

        wait_until(hearth, all_run, "status")
        # A task counts as running while its executor still starts it, and the fork server stays for a moment.
        earlier, latest = None, None
        while not (earlier and latest and earlier.descriptors == latest.descriptors):
            time.sleep(1)
            earlier, latest = latest, Usage.of(hearth_processes([hearth.daemons[1].pid]))
        return latest

    with fresh_hearth(binary) as hearth:
        hearth.start(workers=1, cores=2 * executors)
        # The first lot pays for the code that all of them share.
        before, after = run_more(hearth, "first"), run_more(hearth, "second")
        return (after.mib - before.mib) / executors, (after.descriptors - before.descriptors) / executors
