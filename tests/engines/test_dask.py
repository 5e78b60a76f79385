"""HearthCluster, with the real Dask."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import distributed
import psutil  # type: ignore[import-untyped]
import pytest
from daemons import PATIENCE_SECONDS, Daemons, eventually

from hearth import ApplicationFailed, Client, Refused
from hearth.dask import HearthCluster


@contextmanager
def connected(daemons: Daemons, **arguments: Any) -> Iterator[tuple[HearthCluster, distributed.Client]]:
    with HearthCluster(daemons.client, **arguments) as dask, distributed.Client(dask) as client:
        yield dask, client


def wait_for_size(daemons: Daemons, dask: HearthCluster, workers: int) -> None:
    eventually(
        f"there are {workers} workers", lambda: len(daemons.executors(dask.app_id)) == len(dask.observed) == workers
    )


def scatter_everywhere(client: distributed.Client, label: str) -> dict[str, Any]:
    """One value for each worker. Scattered data has no recipe, so Dask cannot compute it again."""
    workers = client.scheduler_info()["workers"]
    return {f"{label} {worker}": client.scatter(f"{label} {worker}", workers=[worker]) for worker in workers}


def assert_intact(client: distributed.Client, scattered: dict[str, Any]) -> None:
    assert client.gather(list(scattered.values())) == list(scattered)


def test_adapt_scales_up_and_down_and_loses_no_data(cluster: Daemons, tmp_path: Path) -> None:
    def square(number: int, gate: str) -> int:
        while not os.path.exists(gate):
            time.sleep(0.05)
        return number * number

    with connected(cluster) as (dask, client):
        dask.adapt(minimum=0, maximum=2, interval="100ms", target_duration="1s")
        for gate in (tmp_path / "first", tmp_path / "second"):
            squares = client.map(square, range(40), gate=str(gate))
            wait_for_size(cluster, dask, 2)
            scattered = scatter_everywhere(client, gate.name)
            gate.touch()

            # The last worker stays for as long as it holds data.
            wait_for_size(cluster, dask, 1)
            assert client.gather(squares) == [number * number for number in range(40)]
            assert_intact(client, scattered)

            del squares, scattered
            wait_for_size(cluster, dask, 0)
    executors = cluster.client.wait(cluster.client.status("dask")["id"])["executors"]
    assert len(executors) == 4
    assert not [executor for executor in executors if executor["state"] == "failed"]


def test_scale_and_the_shape_of_a_worker(cluster: Daemons) -> None:
    arguments = {"n_workers": 2, "memory": "1g", "queue": "engines", "name": "sums", "env": {"GREETING": "it's $HOME"}}
    with connected(cluster, **arguments) as (dask, client):
        wait_for_size(cluster, dask, 2)
        status = cluster.client.status("sums")
        assert (status["id"], status["queue"], status["memory"]) == (dask.app_id, "engines", 2 << 30)
        for address, worker in client.scheduler_info()["workers"].items():
            assert (worker["nthreads"], worker["memory_limit"]) == (1, 1 << 30)
            assert address.startswith("tls://")
        assert client.submit(os.getenv, "GREETING").result() == "it's $HOME"
        processes = [psutil.Process(), *(psutil.Process(executor["pid"]) for executor in status["executors"])]
        sockets = [socket for process in processes for socket in process.net_connections()]
        assert [socket for socket in sockets if not socket.laddr.ip.startswith("127.")] == []

        scattered = scatter_everywhere(client, "kept")
        dask.scale(1)
        wait_for_size(cluster, dask, 1)
        assert_intact(client, scattered)
        dask.scale(0)
        wait_for_size(cluster, dask, 0)


def test_a_drain_moves_the_data_to_the_replacement(cluster: Daemons) -> None:
    with connected(cluster, n_workers=1) as (dask, client):
        wait_for_size(cluster, dask, 1)
        scattered = scatter_everywhere(client, "kept")
        cluster.run("drain", cluster.executors(dask.app_id)[0]["node"])
        eventually("only the replacement is left", lambda: [e["id"] for e in cluster.executors(dask.app_id)] == [1])
        assert_intact(client, scattered)


def test_preemption_loses_no_data(cluster: Daemons) -> None:
    with connected(cluster, n_workers=2, queue="engines") as (dask, client):
        wait_for_size(cluster, dask, 2)
        scattered = scatter_everywhere(client, "kept")
        assert cluster.run("submit", "--queue", "urgent", "--", "echo", "first") == "first\n"
        assert_intact(client, scattered)
        wait_for_size(cluster, dask, 2)


def test_an_idle_cluster_makes_way_and_gets_its_worker_again(master: Daemons) -> None:
    master.start_worker("a", "--cores", "1")
    with connected(master, n_workers=1) as (dask, client):
        assert client.submit(os.getenv, "HEARTH_EXECUTOR_ID").result() == "0"
        assert master.run("submit", "--", "echo", "mine") == "mine\n"
        assert client.submit(os.getenv, "HEARTH_EXECUTOR_ID", pure=False).result() == "1"
        assert master.executors(dask.app_id, "failed") == []


def test_a_busy_cluster_shares_keeps_its_data_and_repeats_no_task(cluster: Daemons, tmp_path: Path) -> None:
    def square(number: int, folder: Path) -> int:
        with (folder / "attempts").open("a") as attempts:
            print(number, file=attempts)
        if not (folder / "open").exists():
            time.sleep(1)
        return number * number

    def attempts() -> list[int]:
        return sorted(map(int, (tmp_path / "attempts").read_text().split()))

    numbers = list(range(2 * PATIENCE_SECONDS))
    (tmp_path / "attempts").touch()
    with connected(cluster, n_workers=2) as (dask, client):
        wait_for_size(cluster, dask, 2)
        scattered = scatter_everywhere(client, "kept")
        squares = client.map(square, numbers, folder=tmp_path)
        eventually("tasks run", lambda: len(attempts()) > 2)
        rival = cluster.start_rival()
        assert len(cluster.executors(dask.app_id)) == 1

        (tmp_path / "open").touch()
        assert client.gather(squares) == [number * number for number in numbers]
        assert attempts() == numbers
        assert_intact(client, scattered)
        cluster.client.kill(rival)
        wait_for_size(cluster, dask, 2)


def test_the_last_worker_stays_while_it_holds_data(master: Daemons) -> None:
    master.start_worker("a", "--cores", "2")
    with connected(master, n_workers=2) as (dask, client):
        wait_for_size(master, dask, 2)
        scattered = scatter_everywhere(client, "kept")
        wide = master.client.submit('[steps.wide]\ncores = 2\nrun = "true"')
        master.client.wait(master.client.submit_command(["true"]), timeout=PATIENCE_SECONDS)
        assert_intact(client, scattered)
        assert master.client.status(wide)["state"] == "waiting"

        del scattered
        master.client.wait(wide, timeout=PATIENCE_SECONDS)


def test_it_rides_out_a_restart_of_the_master(cluster: Daemons) -> None:
    with connected(cluster, n_workers=1) as (dask, client):
        wait_for_size(cluster, dask, 1)
        scattered = scatter_everywhere(client, "kept")
        cluster.kill("master")
        dask.scale(2)
        assert_intact(client, scattered)
        cluster.start_master()
        wait_for_size(cluster, dask, 2)
        assert dask.observed == {"exec-0", "exec-1"}


def test_a_worker_that_retires_itself_is_replaced(cluster: Daemons) -> None:
    with connected(cluster, n_workers=1) as (dask, client):
        wait_for_size(cluster, dask, 1)
        client.retire_workers(list(client.scheduler_info()["workers"]))
        eventually("another has joined", lambda: dask.observed == {"exec-1"})


def test_killing_the_application_closes_the_cluster(master: Daemons) -> None:
    with HearthCluster(master.client) as dask:
        master.run("kill", dask.app_id)
        eventually("it closes", lambda: dask.status == distributed.Status.closed)
        with pytest.raises(ApplicationFailed, match="killed"):
            dask.scale(1)


def test_workers_exit_by_themselves_when_it_closes(cluster: Daemons, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("hearth.dask.EXIT_SECONDS", PATIENCE_SECONDS)
    with HearthCluster(cluster.client, n_workers=1) as dask:
        wait_for_size(cluster, dask, 1)
    status = cluster.client.status(dask.app_id)
    assert (status["state"], [executor["state"] for executor in status["executors"]]) == ("finished", ["exited"])


def test_a_program_that_never_closes_its_cluster_finishes(cluster: Daemons) -> None:
    program = "from hearth.dask import HearthCluster; HearthCluster(n_workers=1).wait_for_workers(1)"
    subprocess.run([sys.executable, "-c", program], env=cluster.env, check=True, timeout=PATIENCE_SECONDS)
    assert cluster.client.status("dask")["state"] == "finished"


def test_mistakes_are_reported_with_their_cause(cluster: Daemons, caplog: pytest.LogCaptureFixture) -> None:
    with pytest.raises(Refused, match="refused the token"):
        HearthCluster(Client(cluster.client.url, token="wrong"))
    with pytest.raises(ValueError, match="'512m'"):
        HearthCluster(cluster.client, memory="512")
    with pytest.raises(ValueError, match="keep_workers must be"):
        HearthCluster(cluster.client, keep_workers=-1)
    with HearthCluster(cluster.client, n_workers=1, memory="8g"):
        eventually("it warns", lambda: "needs 8g, the largest worker has 4g" in caplog.text)
    with HearthCluster(cluster.client, n_workers=1, python="/absent/python"):
        eventually("it warns", lambda: "exec-0 failed" in caplog.text and "/absent/python" in caplog.text)


def test_asynchronously_over_https(https_cluster: Daemons) -> None:
    async def compute() -> Any:
        async with (
            HearthCluster(https_cluster.client, security=False, asynchronous=True) as dask,
            distributed.Client(dask, asynchronous=True) as client,
        ):
            await dask.scale(1)
            return await client.submit(pow, 2, 10)

    assert asyncio.run(asyncio.wait_for(compute(), PATIENCE_SECONDS)) == 1024


def test_what_needs_a_nanny_works(cluster: Daemons, tmp_path: Path) -> None:
    (tmp_path / "shipped").mkdir()
    (tmp_path / "shipped" / "answer.py").write_text("VALUE = 42")
    with connected(cluster, n_workers=1, env={"OMP_NUM_THREADS": "3"}) as (dask, client):
        wait_for_size(cluster, dask, 1)
        client.register_plugin(distributed.Environ({"GREETING": "hello"}))
        client.register_plugin(
            distributed.UploadDirectory(str(tmp_path / "shipped"), update_path=True, restart_workers=True)
        )
        assert client.gather(client.map(os.getenv, ["GREETING", "OMP_NUM_THREADS"])) == ["hello", "3"]
        assert client.submit(lambda: __import__("answer").VALUE).result() == 42

        before = client.submit(os.getpid, pure=False).result()
        assert list(client.restart_workers(["exec-0"]).values()) == ["OK"]
        assert client.submit(os.getpid, pure=False).result() != before
        assert [executor["id"] for executor in cluster.client.status(dask.app_id)["executors"]] == [0]


def test_sizes_can_be_given_in_cores_and_memory(master: Daemons) -> None:
    def wait_for_target(workers: int) -> None:
        eventually(f"it wants {workers}", lambda: master.client.status(dask.app_id)["target_executors"] == workers)

    with HearthCluster(master.client, cores=2, memory="1g") as dask:
        dask.scale(cores=5)
        wait_for_target(3)
        dask.scale(memory="4g")
        wait_for_target(4)
        adaptive = dask.adapt(minimum_memory="1g", maximum_cores=3, interval="100ms")
        assert (adaptive.minimum, adaptive.maximum) == (1, 1)
        wait_for_target(1)
    with HearthCluster(master.client) as dask, pytest.raises(ValueError, match="give HearthCluster the `memory`"):
        dask.scale(memory="4g")
