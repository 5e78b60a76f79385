"""Snakemake, through the profile in examples/snakemake."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from daemons import PATIENCE_SECONDS, Daemons, eventually, is_running

from hearth import Application
from hearth.views import is_over

EXAMPLE = Path(__file__).parents[2] / "examples" / "snakemake"
SAMPLES = 100
MIB = 1 << 20


@contextmanager
def snakemake(daemons: Daemons, folder: Path, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """In a process group of its own, as under a shell. What it prints is in `folder / "log"`."""
    shutil.copytree(EXAMPLE / "profile", folder / "profile")
    env = daemons.env | {"PATH": f"{Path(os.environ['HEARTH_BIN']).parent}:{os.environ['PATH']}"}
    command = ["snakemake", "--profile", "profile", *arguments]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def unfinished(daemons: Daemons) -> list[Application]:
    return [app for app in daemons.client.status()["applications"] if not is_over(app)]


def test_each_step_gets_its_cores_and_memory(master: Daemons, tmp_path: Path) -> None:
    for node in "ab":
        master.start_worker(node, "--cores", "3")
    shutil.copy(EXAMPLE / "Snakefile", tmp_path)
    with snakemake(master, tmp_path, "--config", f"samples={SAMPLES}") as run:
        assert run.wait(4 * PATIENCE_SECONDS) == 0, (tmp_path / "log").read_text()

    table = (tmp_path / "results" / "table.txt").read_text().splitlines()
    assert table == [f"{sample} prepared on 2 cores and counted on 1" for sample in range(SAMPLES)]
    applications = [
        master.client.status(row["name"]) for row in json.loads(master.run("usage", "--by", "application", "--json"))
    ]
    grants = sorted(
        (app["name"].split(".")[0], executor["cores"], executor["memory"] // MIB, app["time_limit"])
        for app in applications
        for executor in app["executors"]
    )
    assert grants == [("count", 1, 500, 1800)] * SAMPLES + [("prepare", 2, 700, None)] * SAMPLES + [
        ("table", 1, 1000, None)
    ]


def test_a_failure_is_reported_with_its_cause(cluster: Daemons, tmp_path: Path) -> None:
    (tmp_path / "Snakefile").write_text(
        'rule all:\n  input: "good", "planted", "greedy"\n'
        'rule good:\n  output: "good"\n  shell: "touch good"\n'
        'rule planted:\n  output: "planted"\n  shell: "exit 9"\n'
        'rule greedy:\n  output: "greedy"\n  resources: mem_mb=300\n  shell: "head -c 1G /dev/zero | tail; sleep 600"\n'
    )
    with snakemake(cluster, tmp_path, "--keep-going") as run:
        assert run.wait(PATIENCE_SECONDS) == 1
    log = (tmp_path / "log").read_text()
    assert all(text in log for text in ("Error in rule planted", "Error in rule greedy", "out of memory")), log
    assert "Error in rule good" not in log
    assert (tmp_path / "good").exists()


@pytest.mark.parametrize("jobs", [4, 200], ids=["while it waits", "while it submits"])
def test_ctrl_c_leaves_nothing_running(cluster: Daemons, tmp_path: Path, jobs: int) -> None:
    (tmp_path / "Snakefile").write_text(
        f'rule all:\n  input: expand("{{n}}.out", n=range({jobs}))\n'
        'rule nap:\n  output: "{n}.out"\n  shell: "echo $$ >> pids; exec sleep 600"\n'
    )
    pids = tmp_path / "pids"
    with snakemake(cluster, tmp_path) as run:
        eventually("a step runs", lambda: pids.exists() and len(unfinished(cluster)) >= 4)
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(PATIENCE_SECONDS) != 0
        assert unfinished(cluster) == []
    eventually("the cores are back", lambda: not any(it["cores_used"] for it in cluster.client.status()["workers"]))
    assert not any(is_running(int(pid)) for pid in pids.read_text().split())
