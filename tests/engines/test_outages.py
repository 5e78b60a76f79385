"""Engines through restarts of the daemons, the absence of the master, and pauses of their own."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import distributed
import pytest
from daemons import PATIENCE_SECONDS, Daemons, eventually, running_master
from spark_driver import Driver, Installation, SparkError

from hearth import Client
from hearth.dask import HearthCluster

LEASE_SECONDS = 8
ONE_EXECUTOR = {"spark.executor.instances": "1", "spark.task.maxFailures": "1"}


@pytest.fixture
def impatient(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Daemons]:
    """A master with a short lease, and two workers of one core."""
    with running_master(tmp_path_factory.mktemp("home"), "--lease", f"{LEASE_SECONDS}s") as daemons:
        daemons.start_worker("a", "--cores", "1")
        daemons.start_worker("b", "--cores", "1")
        yield daemons


@pytest.fixture
def driver(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Driver]:
    driver = Driver(Installation.of("4"), tmp_path_factory.mktemp("driver"))
    yield driver
    print(driver.log())
    driver.kill()


def outlast_a_lease(daemons: Daemons) -> None:
    """Returns once a client that registers now, and never speaks again, has been given up."""
    body = {"kind": "service", "name": "silent", "detached": False}
    app = daemons.client._api.call("POST", "applications", body=body)["id"]
    eventually("a lease has run out", lambda: daemons.client.status(app)["state"] == "failed")


def test_no_spark_task_runs_twice_when_every_daemon_restarts(tmp_path: Path, cluster: Daemons, driver: Driver) -> None:
    app = driver.start(cluster, ONE_EXECUTOR | {"spark.executor.instances": "2"})
    driver.begin("sum_behind_gate", str(tmp_path), 4)
    eventually("both executors have a task", lambda: len(list(tmp_path.glob("executor-*"))) == 2)
    pids = [executor["pid"] for executor in cluster.executors(app)]

    cluster.kill("master")
    cluster.start_master()
    for node in "ab":
        cluster.run("restart-worker", str(cluster.processes[node].pid))
    (tmp_path / "open").touch()

    assert driver.result() == 10
    assert sorted((tmp_path / "attempts").read_text().split()) == ["1", "2", "3", "4"]
    assert [executor["pid"] for executor in cluster.client.status(app)["executors"]] == pids


def test_a_paused_spark_driver_keeps_its_application(impatient: Daemons, driver: Driver) -> None:
    app = driver.start(impatient, ONE_EXECUTOR)
    assert driver.call("variable", "HEARTH_EXECUTOR_ID") == "0"
    driver.signal(signal.SIGSTOP)
    outlast_a_lease(impatient)
    driver.signal(signal.SIGCONT)
    assert driver.call("variable", "HEARTH_EXECUTOR_ID") == "0"

    driver.kill()
    eventually("the application fails", lambda: impatient.client.status(app)["state"] == "failed")


def test_spark_misses_the_master_only_once_a_job_has_no_executor(cluster: Daemons, driver: Driver) -> None:
    driver.start(cluster, ONE_EXECUTOR | {"spark.hearth.masterPatience": "1s", "spark.hearth.lossReasonTimeout": "1s"})
    assert driver.call("variable", "HEARTH_EXECUTOR_ID") == "0"
    cluster.kill("master")
    eventually("the plugin misses the master", lambda: "cannot reach the Hearth master" in driver.log())
    assert driver.call("sleep", 3) == 3

    cluster.kill("a")
    cluster.kill("b")
    eventually("Spark has lost the executor", lambda: "Lost executor 0" in driver.log())
    with pytest.raises(SparkError, match="cannot reach the Hearth master"):
        driver.call("sleep", 0)


def test_a_dask_client_that_holds_the_gil_keeps_its_application(impatient: Daemons) -> None:
    with HearthCluster(impatient.client, n_workers=1) as dask, distributed.Client(dask) as client:
        scattered = client.scatter("kept")
        # Calls through PyDLL do not release the GIL.
        ctypes.PyDLL(None).sleep(LEASE_SECONDS + 3)
        assert client.submit(str.upper, scattered).result() == "KEPT"
        assert impatient.client.status(dask.app_id)["state"] == "running"


def test_a_killed_dask_client_frees_its_cores(impatient: Daemons) -> None:
    program = (
        "import os; from hearth.dask import HearthCluster; "
        "HearthCluster(n_workers=1).wait_for_workers(1); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program], env=impatient.env, check=False).returncode == -9
    eventually("the application fails", lambda: impatient.client.status("dask")["state"] == "failed")
    eventually("its cores return", lambda: not impatient.executors("dask"))


def test_dask_misses_the_master_only_once_it_has_no_worker(cluster: Daemons) -> None:
    hasty = Client(cluster.client.url, token=(cluster.home / "token").read_text(), patience=1)
    with HearthCluster(hasty, n_workers=1) as dask, distributed.Client(dask) as client:
        client.wait_for_workers(1)
        cluster.kill("master")
        assert client.submit(subprocess.call, ["sleep", "3"]).result() == 0
        assert dask.status == distributed.Status.running

        cluster.kill("a")
        cluster.kill("b")
        eventually("it closes", lambda: dask.status == distributed.Status.closed)


def test_spark_dask_and_the_client_follow_the_leader_past_a_frozen_master(master: Daemons, driver: Driver) -> None:
    master.start_standbys()
    master.start_worker("a", "--cores", "3")
    app = driver.start(master, {"spark.dynamicAllocation.maxExecutors": "1"})
    with HearthCluster(master.client) as dask, distributed.Client(dask) as client:
        master.processes["master"].send_signal(signal.SIGSTOP)
        # Each of these needs an executor that only the next leader can grant.
        driver.begin("variable", "HEARTH_NODE")
        dask.scale(1)
        master.client.wait(master.client.submit_command(["true"], name="once"), timeout=PATIENCE_SECONDS)
        assert (driver.result(), client.submit(pow, 2, 3).result(PATIENCE_SECONDS)) == ("a", 8)

        # It now reads the submission that it was sent first.
        master.processes["master"].send_signal(signal.SIGCONT)
        eventually("it follows", lambda: master.run("masters").count("follower") == 2)
        states = [(it["name"], it["state"]) for it in master.client.status()["applications"] if it["id"] != app]
        assert (states, master.client.status(app)["state"]) == ([("dask", "running"), ("once", "finished")], "running")
