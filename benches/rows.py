"""One function for each row of the table. Each measures Hearth and its peers, one after another."""

import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from benches import many_jobs, masters, sheets, words
from benches.cluster import fresh_hearth, resident_mib, seconds
from benches.peer_figures import PeerFigures


@dataclass
class Row:
    work: str
    hearth: str
    peers: str
    target: str
    # None where the peer that it is judged against was not measured.
    met: bool | None


@dataclass
class Bench:
    # The binary and the Rust benchmarks, by name.
    programs: dict[str, Path]
    with_peers: bool
    folder: Path
    # The binary of release 0.1.0, if it was given.
    baseline: Path | None

    @property
    def binary(self) -> Path:
        return self.programs["hearth"]

    @cached_property
    def text(self) -> Path:
        words.write_text(self.folder / "text.txt", 200_000_000)
        return self.folder / "text.txt"

    @cached_property
    def peers(self) -> PeerFigures:
        return PeerFigures.measure(self.text) if self.with_peers else PeerFigures()


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """The measures take turns, so that a slow spell of the machine falls on all of them."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def listed(figures: dict[str, float], pattern: str) -> str:
    return "; ".join(f"{name} {pattern.format(figure)}" for name, figure in figures.items())


def true_tasks(bench: Bench) -> Iterator[Row]:
    yield true_row(bench, 10_000, rounds=5)
    yield true_row(bench, 100_000, rounds=1)


def true_row(bench: Bench, tasks: int, rounds: int) -> Row:
    with fresh_hearth(bench.binary) as hearth:
        hearth.start(workers=2)
        ours, xargs, loop = medians(
            rounds,
            lambda: tasks / hearth.seconds("submit", "--array", f"1-{tasks}", "--", "/bin/true"),
            lambda: tasks / seconds("sh", "-c", f"seq {tasks} | xargs -P2 -I{{}} /bin/true"),
            lambda: tasks / seconds(bench.programs["spawn_loop"], str(tasks)),
        )
    rates = {"spawn loop": loop, "xargs": xargs}
    if tasks == 10_000:
        rates |= bench.peers.true_rate
    result = f"{ours:,.0f}/s: {ours / xargs:.2f} x xargs, {ours / loop:.2f} x the loop"
    met = ours >= xargs and ours >= 0.95 * loop
    return Row(f"{tasks:,} `/bin/true` tasks", result, listed(rates, "{:,.0f}/s"), "0.95 x the loop", met)


def latency_row(work: str, ours: float, peers: dict[str, float], factor: int) -> Row:
    result = f"{ours * 1000:.1f} ms"
    ratio = peers["Spark"] / ours if "Spark" in peers else None
    if ratio:
        result += f": 1/{ratio:,.0f} of Spark"
    return Row(work, result, listed(peers, "{:.3g} s"), f"1/{factor:,} of Spark", ratio >= factor if ratio else None)


def beside_release(ours: float, old: float) -> Row:
    result = f"{ours * 1000:.1f} ms: {ours / old:.2f} x release 0.1.0"
    return Row("the same, in turns with the release", result, f"0.1.0 {old * 1000:.1f} ms", "1.0 x", ours <= old)


def cold_start(bench: Bench) -> Iterator[Row]:
    def first_run(binary: Path) -> float:
        with fresh_hearth(binary) as hearth:
            return hearth.seconds("submit", "--", "/bin/true")

    [ours] = medians(21, lambda: first_run(bench.binary))
    yield latency_row("no daemons to one task's result", ours, bench.peers.cold_start, 500)
    if baseline := bench.baseline:
        yield beside_release(*medians(101, lambda: first_run(bench.binary), lambda: first_run(baseline)))


def one_task(bench: Bench) -> Iterator[Row]:
    with fresh_hearth(bench.binary) as hearth:
        hearth.start(workers=2)
        [ours] = medians(51, lambda: hearth.seconds("submit", "--", "/bin/true"))
    yield latency_row("one task on a running cluster", ours, bench.peers.one_task, 1000)
    if not bench.baseline:
        return
    with fresh_hearth(bench.binary) as hearth, fresh_hearth(bench.baseline) as release:
        hearth.start(workers=2)
        release.start(workers=2)
        task = ("submit", "--", "/bin/true")
        ours, old = medians(201, lambda: hearth.seconds(*task), lambda: release.seconds(*task))
    yield beside_release(ours, old)


def as_a_user(bench: Bench) -> Iterator[Row]:
    with fresh_hearth(bench.binary) as hearth, fresh_hearth(bench.binary) as user:
        hearth.start(workers=2)
        # A worker that is root runs the work under this account, which must get into the work folder.
        hearth.home.chmod(0o711)
        login = hearth.output("user", "add", "bench", "--role", "admin", "--account", "nobody")
        (user.home / "issued").write_bytes(login)
        user.output("login", user.home / "issued")
        task, job = ("submit", "--", "/bin/true"), ("submit", "--array", "1-10000", "--", "/bin/true")
        one, one_with_secret = medians(201, lambda: user.seconds(*task), lambda: hearth.seconds(*task))
        many, many_with_secret = medians(3, lambda: user.seconds(*job), lambda: hearth.seconds(*job))
    result = f"{one / one_with_secret:.2f} x and {many / many_with_secret:.2f} x the time with the secret"
    yield Row("one task and 10,000, with a login", result, "", "", None)


def wide_worker(bench: Bench) -> Iterator[Row]:
    cores, tasks, nap = 128, 2560, 0.25
    floor, job = tasks * nap / cores, ("--array", f"1-{tasks}", "--", "sleep", str(nap))
    for shape, note in (((), ""), (("--executor-cores", "16"), ", with `--executor-cores 16`")):
        with fresh_hearth(bench.binary) as hearth:
            hearth.start(workers=1, cores=cores)
            ours, xargs = medians(
                3,
                partial(hearth.seconds, "submit", *shape, *job),
                lambda: seconds("sh", "-c", f"seq {tasks} | xargs -P{cores} -I{{}} sleep {nap}"),
            )
        work = f"{tasks:,} tasks of {nap} s on one {cores}-core worker{note}"
        result = f"{ours:.2f} s: {ours / floor:.2f} x the floor of {floor:.0f} s"
        yield Row(work, result, f"xargs {xargs:.2f} s", "1.06 x", ours <= 1.06 * floor)

        usage = many_jobs.while_running(bench.binary, cores, *shape)
        result = f"{usage.mib:.0f} MiB in {usage.processes} processes"
        yield Row(f"all daemons with {cores} tasks running{note}", result, "", "60 MiB", usage.mib <= 60)


def race_word_count(bench: Bench, map_command: str, reduce_command: str, local: str) -> list[float]:
    """The seconds of Hearth and of the local command, which must count alike."""
    job, local = words.write_job(bench.text, map_command, reduce_command), f"({local}) < '{bench.text}'"
    with fresh_hearth(bench.binary) as hearth:
        hearth.start(workers=2)
        expected = subprocess.check_output(["sh", "-c", local])
        if sorted(hearth.output("submit", job).splitlines()) != sorted(expected.splitlines()):
            raise RuntimeError("Hearth's counts differ from the local ones")
        return medians(3, lambda: hearth.seconds("submit", job), lambda: seconds("sh", "-c", local))


def word_count(bench: Bench) -> Iterator[Row]:
    count = f"awk '{words.COUNT_WORDS}'"
    ours, awk = race_word_count(bench, count, f"awk '{words.ADD_COUNTS}'", count)
    spark = bench.peers.word_count
    others = {"one awk": awk} | spark
    result = f"{ours:.2f} s: " + ", ".join(f"{taken / ours:.1f} x {name}" for name, taken in others.items())
    met = awk >= 1.5 * ours and spark["Spark"] >= 5 * ours if spark else None
    yield Row("word count of 200 MB, awk in each map", result, listed(others, "{:.2f} s"), "1.5 x awk, 5 x Spark", met)


def word_shuffle(bench: Bench) -> Iterator[Row]:
    ours, local = race_word_count(bench, words.SPLIT_WORDS, "uniq -c", f"{words.SPLIT_WORDS} | sort | uniq -c")
    result, peer = f"{ours:.2f} s: {local / ours:.1f} x local", f"`tr`, `sort`, `uniq -c` {local:.2f} s"
    yield Row("the same, every word shuffled", result, peer, "1.0 x local", ours <= local)


def dispatch(bench: Bench) -> Iterator[Row]:
    tasks = 500_000
    with fresh_hearth(bench.binary) as hearth:
        hearth.start_light(bench.programs["light_workers"], 2)
        [ours] = medians(3, lambda: tasks / hearth.seconds("submit", "--array", f"1-{tasks}", "--", "nothing"))
    rates = bench.peers.noop_rate
    ratio = ours / rates["Dask"] if rates else None
    result = f"{ours:,.0f}/s" + (f": {ratio:.0f} x Dask" if ratio else "")
    yield Row("dispatch alone", result, listed(rates, "{:,.0f}/s"), "100 x Dask", ratio >= 100 if ratio else None)


def memory(bench: Bench) -> Iterator[Row]:
    with fresh_hearth(bench.binary) as hearth:
        hearth.start(workers=2)
        master, worker = (resident_mib(daemon.pid, "VmRSS") for daemon in hearth.daemons[:2])
        hearth.seconds("submit", "--array", "1-100000", "--", "/bin/true")
        peak = resident_mib(hearth.daemons[0].pid, "VmHWM")
    with fresh_hearth(bench.binary) as hearth:
        hearth.start_light(bench.programs["light_workers"], 2)
        driver = hearth.peak_mib("submit", "--array", "1-1000000", "--", "nothing")
    idle, peers = f"master {master:.1f} MiB, worker {worker:.1f} MiB", bench.peers.idle_master_mib
    yield Row("idle memory", idle, listed(peers, "master {:.0f} MiB"), "13 MiB each", max(master, worker) < 13)
    yield Row("master's peak through 100,000 tasks", f"{peak:.1f} MiB", "", "32 MiB", peak < 32)
    yield Row("driver's peak for 1,000,000 tasks", f"{driver:.0f} MiB", "", "200 MiB", driver < 200)


def scheduler(bench: Bench) -> Iterator[Row]:
    report = subprocess.check_output(bench.programs["scheduler"], text=True)
    small, large = (float(rate) for rate in re.findall(r"(\d+) grants a second", report))
    slowest = float(re.findall(r"from (\d+) to", report)[-1])
    work = "the scheduler: 10,000 workers, 1,000 applications, 100 queues"
    result = f"{large:,.0f} grants/s, {slowest:,.0f} in the slowest of 5 runs"
    result += f"; {small / large:.2f} x the cost at a tenth of the size"
    yield Row(work, result, "", "100,000/s in each; 2 x", slowest >= 100_000 and small <= 2 * large)

    report = subprocess.check_output(bench.programs["backlog"], text=True)
    short, long, shared = (float(cost) for cost in re.findall(r"(\d+) microseconds", report))
    result = f"{long:,.0f} µs: {long / short:.2f} x that with 1,000; {shared:,.0f} µs if they are of 20 users"
    yield Row("a pass of the scheduler with 10,000 jobs waiting", result, "", "2 x", long <= 2 * short)


def many_workers(bench: Bench) -> Iterator[Row]:
    yield many_workers_row(bench, 1000, most_ms=100)
    yield many_workers_row(bench, 5000, most_ms=200)


def many_workers_row(bench: Bench, workers: int, most_ms: int) -> Row:
    with fresh_hearth(bench.binary) as hearth:
        light = hearth.start_light(bench.programs["light_workers"], workers)
        load, jobs, waits = None, 0, []
        end = time.monotonic() + 60
        while time.monotonic() < end:
            if not load or load.poll() == 0:
                load, jobs = hearth.spawn(bench.binary, "submit", "--array", "1-200000", "--", "nothing"), jobs + 1
            elif load.returncode:
                raise RuntimeError("the load failed")
            waits.append(hearth.seconds("status") * 1000)
            time.sleep(0.25)
        lost = workers - sum(worker["state"] == "alive" for worker in hearth.json("status")["workers"])
        if light.poll() is not None:
            raise RuntimeError("a light worker lost its master")
    median, high = statistics.median(waits), statistics.quantiles(waits, n=20)[-1]
    result = f"{lost} lost; `status` median {median:.0f} ms, 95% within {high:.0f} ms, worst {max(waits):.0f} ms"
    work = f"{workers:,} light workers for a minute ({jobs} jobs of 200,000 tasks)"
    return Row(work, result, "", f"none lost; {most_ms} ms", lost == 0 and max(waits) <= most_ms)


BURSTY_JOB = """
    [steps.wide]
    each = "1-32"
    run = "sleep 1"

    [steps.narrow]
    after = ["wide"]
    run = "sleep 12"

    [steps.wide_again]
    after = ["narrow"]
    each = "1-32"
    run = "sleep 1"
"""


def bursty(bench: Bench) -> Iterator[Row]:
    job = bench.folder / "bursty.toml"
    job.write_text(BURSTY_JOB)
    with fresh_hearth(bench.binary) as hearth:
        hearth.start(workers=2, cores=8)
        taken = hearth.seconds("submit", "--name", "dynamic", job)
        fixed_taken = hearth.seconds("submit", "--name", "fixed", "--executors", "16", job)
        used, fixed_used = (hearth.json("status", name)["core_seconds"] for name in ("dynamic", "fixed"))
        with tempfile.TemporaryDirectory() as started:
            # Each task waits for all the others, so the job ends once 16 executors run.
            meet = 'touch "$0/$HEARTH_ITEM"; until set -- "$0"/*; [ $# = 16 ]; do sleep 0.01; done'
            ramp = hearth.seconds("submit", "--array", "1-16", "--", "sh", "-c", meet, started)
    result = f"{used / fixed_used:.2f} x the core-seconds, {taken / fixed_taken:.2f} x the time"
    fixed = f"16 fixed executors: {fixed_used:.0f} core-seconds, {fixed_taken:.1f} s"
    met = used <= fixed_used / 2 and taken <= fixed_taken * 1.1
    yield Row("a bursty job, two 8-core workers", result, fixed, "0.5 x and 1.1 x", met)
    yield Row("a backlog reaches 16 executors", f"{ramp * 1000:.0f} ms", "", "1 s", ramp < 1)


def detached_jobs(bench: Bench) -> Iterator[Row]:
    work, target = "500 detached jobs from a shell loop", "0.4 x release 0.1.0"
    binaries = [bench.binary, bench.baseline] if bench.baseline else [bench.binary]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as homes:
        ours, *others = medians(7, *(partial(many_jobs.pass_through, binary, 500, Path(homes)) for binary in binaries))
    if not others:
        yield Row(work, f"{ours:.1f} s", "", target, None)
        return
    [old] = others
    yield Row(work, f"{ours:.1f} s: {ours / old:.2f} x release 0.1.0", f"0.1.0 {old:.1f} s", target, ours <= 0.4 * old)


def waiting_jobs(bench: Bench) -> Iterator[Row]:
    for jobs, most_mib in ((500, 30), (10_000, 100)):
        usage, status = many_jobs.while_waiting(bench.binary, jobs)
        result = f"{usage.mib:.1f} MiB in {usage.processes} processes; `status` {status * 1000:.0f} ms"
        met = usage.mib < most_mib and status <= 0.1
        yield Row(f"all daemons with {jobs:,} jobs waiting", result, "", f"{most_mib} MiB; 100 ms", met)


def executor_cost(bench: Bench) -> Iterator[Row]:
    pattern = "{:.2f} MiB, {:.0f} descriptors"
    mib, descriptors = many_jobs.executor_cost(bench.binary)
    old = "0.1.0 " + pattern.format(*many_jobs.executor_cost(bench.baseline)) if bench.baseline else ""
    work = "an executor of one task, with its keeper and its share of the worker"
    yield Row(work, pattern.format(mib, descriptors), old, "0.5 MiB; 20", mib <= 0.5 and round(descriptors) <= 20)


def failover(bench: Bench) -> Iterator[Row]:
    cases = [("`kill -9` of the leader", signal.SIGKILL, 3), ("a freeze of the leader", signal.SIGSTOP, 6)]
    for event, how, limit in [*cases, ("a planned hand-over", None, 1)]:
        times = sorted(masters.failover(bench.binary, how) for _ in range(11))
        result = f"{times[5]:.2f} s, {times[-1]:.2f} s in the slowest of 11 runs"
        yield Row(f"from {event} to the next task's result", result, "", f"{limit} s", times[-1] <= limit)


def three_masters(bench: Bench) -> Iterator[Row]:
    with masters.fresh_trio(bench.binary) as trio, fresh_hearth(bench.binary) as single:
        single.start(workers=2)
        three, one = medians(201, lambda: trio.hearth.seconds(*masters.TASK), lambda: single.seconds(*masters.TASK))
        result = f"{three * 1000:.1f} ms: {three / one:.2f} x one master"
        yield Row("one task with three masters", result, f"one {one * 1000:.1f} ms", "1.5 x", three <= 1.5 * one)

        term, job = trio.term(), ("submit", "--array", "1-100000", "--", "/bin/true")
        three, one = trio.hearth.seconds(*job), single.seconds(*job)
        elections = trio.term() - term
    result = f"{elections} elections; {three / one:.2f} x the time with one master"
    yield Row("100,000 `/bin/true` tasks with three masters", result, f"one {one:.1f} s", "no election", not elections)


def long_sheet(bench: Bench) -> Iterator[Row]:
    small, large = sheets.costs(bench.binary, 10_000), sheets.costs(bench.binary, 100_000)
    for phase, (time_taken, memory_taken) in large.items():
        times, memories = time_taken / small[phase][0], memory_taken / small[phase][1]
        result = f"{time_taken:.2f} s and {memory_taken:.0f} MiB: {times:.1f} x and {memories:.1f} x 10,000 rows"
        work = f"a sheet of 100,000 rows through three `after_each` steps: {phase}"
        yield Row(work, result, "", "linear, at most 15 x", max(times, memories) <= 15)


ROWS = [
    true_tasks,
    cold_start,
    one_task,
    as_a_user,
    wide_worker,
    word_count,
    word_shuffle,
    dispatch,
    memory,
    scheduler,
    many_workers,
    bursty,
    detached_jobs,
    waiting_jobs,
    executor_cost,
    failover,
    three_masters,
    long_sheet,
]
