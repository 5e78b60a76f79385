"""`SparkSession.builder.master(...)`: settings, allocation and failures."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from urllib.request import urlopen

import psutil  # type: ignore[import-untyped]
import pytest
from daemons import Daemons, eventually, free_port, is_running
from spark_driver import Driver, Installation, SparkError

# The plugin stands on Spark's private interfaces, so whatever touches one runs on both versions.
on_both_versions = pytest.mark.parametrize("driver", ["4", "3.5"], indirect=True)

# Well under the minute after which Spark would drop an idle executor by itself.
NEWCOMER_SECONDS = 30
NO_RETRIES = {"spark.task.maxFailures": "1"}
ONE_EXECUTOR = {"spark.executor.instances": "1"}
# Dynamic allocation needs no setting, only haste.
DYNAMIC = {
    "spark.dynamicAllocation.executorIdleTimeout": "1s",
    "spark.dynamicAllocation.shuffleTracking.timeout": "1s",
}


@pytest.fixture(scope="module")
def drivers() -> Iterator[dict[str, Driver]]:
    started: dict[str, Driver] = {}
    yield started
    for driver in started.values():
        driver.kill()


@pytest.fixture
def driver(
    request: pytest.FixtureRequest, drivers: dict[str, Driver], tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Driver]:
    """List it last among a test's arguments, so that its session stops while the daemons still run."""
    version = getattr(request, "param", "4")
    if version not in drivers or not drivers[version].is_alive:
        drivers[version] = Driver(Installation.of(version), tmp_path_factory.mktemp("driver"))
    driver = drivers[version]
    yield driver
    print(driver.log())
    if driver.is_busy:
        driver.kill()
    elif driver.is_alive:
        driver.call("stop")


def seconds_waited(daemons: Daemons, app: str) -> float:
    status = daemons.client.status(app)
    return (
        datetime.fromisoformat(status["started"] or "") - datetime.fromisoformat(status["submitted"])
    ).total_seconds()


class GatedJob:
    """A job with a shuffle, whose tasks keep their executors busy until `finish`."""

    TASKS = 4

    def __init__(self, driver: Driver, folder: Path) -> None:
        self._driver, self._folder = driver, folder
        folder.mkdir(exist_ok=True)
        driver.begin("sum_behind_gate", str(folder), self.TASKS)

    def wait_for_task_on(self, *executors: int) -> None:
        markers = [self._folder / f"executor-{executor}" for executor in executors]
        eventually(f"tasks run on executors {executors}", lambda: all(marker.exists() for marker in markers))

    def finish(self) -> None:
        (self._folder / "open").touch()
        assert self._driver.result() == sum(range(1, self.TASKS + 1))


@on_both_versions
def test_a_join_runs_under_sparks_own_settings(cluster: Daemons, driver: Driver) -> None:
    secret = "correct horse battery staple"
    settings = {
        "spark.app.name": "a <b> join",
        "spark.yarn.queue": "engines",
        "spark.executor.instances": "2",
        "spark.cores.max": "1",
        "spark.executor.memoryOverhead": "600",
        "spark.executor.extraJavaOptions": "-Dmotto='two words {{EXECUTOR_ID}}'",
        "spark.executorEnv.GREETING": "it's $HOME",
        "spark.authenticate": "true",
        "spark.authenticate.secret": secret,
        "spark.network.crypto.enabled": "true",
        "spark.ui.enabled": "true",
        "spark.ui.port": "0",
    }
    app = driver.start(cluster, settings)
    assert driver.call("join") == [["Lima", sum(range(1, 1000, 3))], ["Oslo", sum(range(0, 1000, 3))]]
    assert driver.call("variable", "GREETING") == "it's $HOME"

    status = cluster.client.status(app)
    assert (status["name"], status["queue"], status["link"]) == ("a <b> join", "engines", driver.call("ui"))
    (executor,) = status["executors"]
    assert (executor["cores"], executor["memory"]) == (1, (512 + 600) << 20)
    arguments = Path(f"/proc/{executor['pid']}/cmdline").read_text().split("\0")
    assert {"-Xmx512m", "-Dmotto=two words 0"} <= set(arguments)
    assert secret not in " ".join(arguments) + json.dumps(status)

    with urlopen(f"{status['link']}/api/v1/applications/{app}/executors") as answer:
        links = {entry["id"]: entry["executorLogs"] for entry in json.load(answer)}
    assert links["0"]["stderr"] == f"{cluster.client.url}/applications/{app}/logs?executor=0&stream=stderr"
    assert b"Running task" in cluster.client.logs(app, executor=0, stderr=True)

    driver.call("stop")
    assert cluster.client.wait(app)["state"] == "finished"


@on_both_versions
def test_dynamic_allocation_rises_falls_to_zero_and_rises_near_the_data(
    tmp_path: Path, cluster: Daemons, driver: Driver
) -> None:
    app = driver.start(cluster, DYNAMIC)
    assert cluster.executors(app) == []
    job = GatedJob(driver, tmp_path)
    job.wait_for_task_on(0, 1)
    job.finish()

    assert [driver.call("rack", place) for place in ("127.0.0.2", "b")] == ["left", "right"]
    for host in ("127.0.0.3", "127.0.0.2"):
        eventually("no executor is left", lambda: not cluster.executors(app))
        assert driver.call("count_near", host) == 1
        assert cluster.client.status(app)["executors"][-1]["host"] == host
    assert cluster.executors(app, "failed") == []


@on_both_versions
def test_a_job_survives_a_kill(tmp_path: Path, cluster: Daemons, driver: Driver) -> None:
    app = driver.start(cluster, NO_RETRIES | {"spark.executor.instances": "1"})
    job = GatedJob(driver, tmp_path)
    job.wait_for_task_on(0)
    cluster.run("kill", app, "--executor", "0")
    job.wait_for_task_on(1)
    job.finish()
    assert [executor["kill_reason"] for executor in cluster.executors(app, "killed")] == ["by_user"]

    driver.call("stop")
    eventually("no scratch files are left", lambda: not list(cluster.home.rglob("blockmgr-*")))


def test_a_job_survives_preemption_by_a_command(tmp_path: Path, cluster: Daemons, driver: Driver) -> None:
    app = driver.start(cluster, NO_RETRIES | {"spark.hearth.queue": "engines"})
    job = GatedJob(driver, tmp_path)
    job.wait_for_task_on(0, 1)
    assert cluster.run("submit", "--queue", "urgent", "--", "echo", "first") == "first\n"
    job.finish()
    assert [executor["kill_reason"] for executor in cluster.executors(app, "killed")] == ["preempted"]


def test_an_idle_session_with_default_settings_makes_way(master: Daemons, driver: Driver) -> None:
    master.start_worker("a", "--cores", "1")
    app = driver.start(master, {})
    assert driver.call("variable", "HEARTH_EXECUTOR_ID") == "0"
    assert master.run("submit", "--", "echo", "mine") == "mine\n"
    assert seconds_waited(master, "echo") < NEWCOMER_SECONDS
    assert master.client.status(app)["executors"][0]["kill_reason"] == "released"
    assert driver.call("variable", "HEARTH_EXECUTOR_ID") == "1"


@pytest.mark.parametrize(
    "settings", [{"spark.dynamicAllocation.enabled": "false"}, ONE_EXECUTOR | {"spark.executor.cores": "2"}]
)
def test_an_idle_session_makes_way_and_gets_its_cores_again(
    settings: dict[str, str], master: Daemons, driver: Driver
) -> None:
    master.start_worker("a", "--cores", "2")
    app = driver.start(master, settings)
    assert driver.call("variable", "HEARTH_EXECUTOR_ID") == "0"
    assert master.run("submit", "--", "echo", "mine") == "mine\n"
    assert seconds_waited(master, "echo") < NEWCOMER_SECONDS
    assert master.client.status(app)["executors"][0]["kill_reason"] == "released"

    eventually("it has both cores again", lambda: [executor["cores"] for executor in master.executors(app)] == [2])
    assert driver.call("variable", "HEARTH_NODE") == "a"
    assert driver.call("failed_tasks") == 0


@on_both_versions
def test_a_busy_session_shares_and_repeats_no_task(tmp_path: Path, master: Daemons, driver: Driver) -> None:
    def attempts(stage: str) -> list[str]:
        return (tmp_path / stage).read_text().split() if (tmp_path / stage).exists() else []

    maps, reducers = 4, 40
    master.start_worker("a", "--cores", "2")
    app = driver.start(master, NO_RETRIES | {"spark.executor.instances": "2"})
    driver.begin("sums_until_open", str(tmp_path), maps, reducers)
    eventually("both executors read the shuffle", lambda: set(attempts("reducers")) == {"0", "1"})
    rival = master.start_rival()
    assert len(master.executors(app)) == 1
    assert len(attempts("reducers")) < reducers

    (tmp_path / "open").touch()
    assert sorted(driver.result()) == [[key, key * sum(range(1, maps + 1))] for key in range(reducers)]
    assert (len(attempts("maps")), len(attempts("reducers")), driver.call("failed_tasks")) == (maps, reducers, 0)
    master.client.kill(rival)
    eventually("it has two executors again", lambda: len(master.executors(app)) == 2)


@on_both_versions
def test_a_job_survives_a_lost_worker(tmp_path: Path, cluster: Daemons, driver: Driver) -> None:
    app = driver.start(cluster, NO_RETRIES | {"spark.executor.instances": "1"})
    job = GatedJob(driver, tmp_path)
    job.wait_for_task_on(0)
    cluster.kill(cluster.executors(app)[0]["node"])
    job.wait_for_task_on(1)
    job.finish()
    assert [executor["id"] for executor in cluster.executors(app, "lost")] == [0]


@pytest.mark.parametrize("decommission", ["false", "true"])
def test_a_drain_lets_the_running_task_finish(
    decommission: str, tmp_path: Path, cluster: Daemons, driver: Driver
) -> None:
    settings = {"spark.executor.instances": "1", "spark.decommission.enabled": decommission}
    app = driver.start(cluster, NO_RETRIES | settings)
    job = GatedJob(driver, tmp_path)
    job.wait_for_task_on(0)
    (drained,) = cluster.executors(app)
    cluster.run("drain", drained["node"])
    job.wait_for_task_on(1)
    assert is_running(drained["pid"])
    job.finish()
    eventually("the drained node is free", lambda: [executor["id"] for executor in cluster.executors(app)] == [1])


def test_a_job_rides_out_a_restart_of_the_master(tmp_path: Path, cluster: Daemons, driver: Driver) -> None:
    app = driver.start(cluster, NO_RETRIES | {"spark.executor.instances": "1"})
    job = GatedJob(driver, tmp_path / "across")
    job.wait_for_task_on(0)
    cluster.kill("master")
    eventually("the plugin misses the master", lambda: "cannot reach the Hearth master" in driver.log())
    cluster.start_master()
    job.finish()
    assert [executor["id"] for executor in cluster.executors(app)] == [0]

    job = GatedJob(driver, tmp_path / "after")
    job.wait_for_task_on(0)
    cluster.run("kill", app, "--executor", "0")
    job.wait_for_task_on(1)
    job.finish()


def test_a_task_that_crashes_its_executor_is_blamed(cluster: Daemons, driver: Driver) -> None:
    driver.start(cluster, NO_RETRIES | {"spark.executor.instances": "1"})
    with pytest.raises(SparkError, match=r"caused by one of the running tasks.*signal 9"):
        driver.call("crash_executor")


@on_both_versions
def test_killing_the_application_fails_its_job(tmp_path: Path, master: Daemons, driver: Driver) -> None:
    master.start_worker("a", "--cores", "1")
    app = driver.start(master, {})
    GatedJob(driver, tmp_path).wait_for_task_on(0)
    master.run("kill", app)
    with pytest.raises(SparkError, match=f"{app} is over: killed"):
        driver.result()
    eventually("Spark stops", lambda: driver.call("is_stopped"))


def test_https(certificate: Path, https_cluster: Daemons, driver: Driver) -> None:
    with pytest.raises(SparkError, match=r"name it in spark\.hearth\.caFile"):
        driver.start(https_cluster, {})
    driver.start(https_cluster, {"spark.hearth.caFile": str(certificate)})
    assert driver.call("variable", "HEARTH_NODE") == "a"


def test_a_wrong_token_or_queue_fails_at_once(tmp_path: Path, master: Daemons, driver: Driver) -> None:
    (tmp_path / "token").write_text("0123456789abcdef\n")
    with pytest.raises(SparkError, match=f"refused the token in {tmp_path}/token"):
        driver.start(master, {"spark.hearth.tokenFile": str(tmp_path / "token")})
    with pytest.raises(SparkError, match=r"cannot read Hearth's token.*absent"):
        driver.start(master, {"spark.hearth.tokenFile": str(tmp_path / "absent")})
    with pytest.raises(SparkError, match=r"refused: .*nowhere.*engines"):
        driver.start(master, {"spark.hearth.queue": "nowhere"})
    with pytest.raises(SparkError, match="keepExecutors is `some`: write a number"):
        driver.start(master, {"spark.hearth.keepExecutors": "some"})
    assert master.client.status()["applications"] == []


def test_a_missing_spark_home_is_named(tmp_path: Path, master: Daemons, driver: Driver) -> None:
    master.start_worker("unset", "--cores", "1")
    master.start_worker("wrong", "--cores", "1", env={"SPARK_HOME": str(tmp_path / "empty")})
    driver.start(master, ONE_EXECUTOR | {"spark.home": str(tmp_path / "laptop")})
    for cause in (
        f"cannot start Spark on unset: SPARK_HOME is not set, and the driver's {tmp_path}/laptop is not there",
        f"cannot start Spark on wrong: SPARK_HOME is {tmp_path}/empty, which holds no Spark",
    ):
        eventually(f"the driver warns: {cause}", lambda cause=cause: cause in driver.log())  # type: ignore[misc]


def test_a_worker_prefers_its_own_spark_home(tmp_path: Path, master: Daemons, driver: Driver) -> None:
    (tmp_path / "spark").symlink_to(Installation.of("4").home)
    master.start_worker("a", "--cores", "1", env={"SPARK_HOME": str(tmp_path / "spark")})
    driver.start(master, {})
    assert driver.call("variable", "SPARK_HOME") == str(tmp_path / "spark")


@on_both_versions
def test_a_gpu_has_its_index_among_the_visible_ones_as_its_address(cluster: Daemons, driver: Driver) -> None:
    cluster.start_worker("c", "--cores", "1", "--resource", "gpu=[4]")
    app = driver.start(cluster, {"spark.executor.resource.gpu.amount": "1", "spark.task.resource.gpu.amount": "1"})
    assert (driver.call("gpus"), driver.call("variable", "CUDA_VISIBLE_DEVICES")) == (["0"], "4")
    assert [executor["node"] for executor in cluster.executors(app)] == ["c"]


def test_a_pandas_udf_runs_with_default_settings_on_a_large_worker(master: Daemons, driver: Driver) -> None:
    master.start_worker("a", "--cores", "16", memory="16g")
    # Any heap but the tests' small one, and no more executors than a small machine can start.
    app = driver.start(master, {"spark.executor.memory": "1g", "spark.dynamicAllocation.maxExecutors": "2"})
    assert driver.call("pandas_sum", 16) == 2 * sum(range(100_000))
    assert master.executors(app, "failed") == []


def test_each_python_of_an_executor_has_an_overhead(master: Daemons, driver: Driver) -> None:
    master.start_worker("a", "--cores", "4")
    app = driver.start(master, ONE_EXECUTOR | {"spark.executor.cores": "4"})
    assert eventually("it has an executor", lambda: master.executors(app))[0]["memory"] == (512 + 4 * 384) << 20


def test_a_worker_on_ipv6_whose_spark_env_differs_from_the_application(
    tmp_path: Path, master: Daemons, driver: Driver
) -> None:
    (tmp_path / "spark-env.sh").write_text("OMP_NUM_THREADS=7\nSITE=north\n")
    master.start_worker("a", "--cores", "1", "--host", "::1", env={"SPARK_CONF_DIR": str(tmp_path)})
    driver.start(master, {"spark.executorEnv.OMP_NUM_THREADS": "3"})
    assert [driver.call("variable_of_jvm", name) for name in ("OMP_NUM_THREADS", "SITE")] == ["3", "north"]


def test_the_cause_of_an_executor_that_throws_is_the_exception(cluster: Daemons, driver: Driver) -> None:
    app = driver.start(cluster, ONE_EXECUTOR | {"spark.executorEnv._JAVA_OPTIONS": "-Xmx200m"})
    cause = eventually("an executor fails", lambda: cluster.executors(app, "failed"))[0]["cause"] or ""
    assert "Exception" in cause.splitlines()[0]
    assert "System memory" in cause
    assert "\tat " not in cause


def test_a_drain_waits_until_shuffle_data_has_moved(tmp_path: Path, cluster: Daemons, driver: Driver) -> None:
    app = driver.start(cluster, {"spark.dynamicAllocation.maxExecutors": "1"})
    sums = driver.call("shuffle_again", str(tmp_path))
    eventually("Spark wants no executor", lambda: cluster.client.status(app)["target_executors"] == 0)
    cluster.run("drain", "--wait", cluster.executors(app)[0]["node"])
    assert driver.call("shuffle_again", str(tmp_path)) == sums == [[0, 2], [1, 4]]
    assert (len((tmp_path / "maps").read_text().split()), driver.call("failed_tasks")) == (4, 0)


@pytest.mark.parametrize(("version", "driver"), [("4", "4"), ("3.5", "3.5")], indirect=["driver"])
def test_shuffle_data_outlives_its_executors_and_goes_with_the_application(
    version: str, tmp_path: Path, master: Daemons, driver: Driver
) -> None:
    def services() -> list[psutil.Process]:
        children = psutil.Process(master.processes["a"].pid).children()
        return [child for child in children if child.name() == "java"]

    port = str(free_port())
    flags = ("--cores", "1", "--spark-shuffle-service", "--spark-shuffle-port", port)
    master.start_worker("a", *flags, env=Installation.of(version).env)
    app = driver.start(master, DYNAMIC | {"spark.shuffle.service.enabled": "true", "spark.shuffle.service.port": port})
    sums = driver.call("shuffle_again", str(tmp_path))
    eventually("no executor is left", lambda: not master.executors(app))

    (first,) = services()
    assert [str(it.laddr.ip).endswith("127.0.0.1") for it in first.net_connections() if it.status == "LISTEN"] == [True]
    if version == "4":
        first.kill()
    else:
        master.run("restart-worker", str(master.processes["a"].pid))
    (second,) = eventually("another service runs", lambda: None if first in services() else services())
    assert driver.call("shuffle_again", str(tmp_path)) == sums == [[0, 2], [1, 4]]
    assert (len((tmp_path / "maps").read_text().split()), driver.call("failed_tasks")) == (4, 0)

    assert list(master.home.rglob("shuffle_*.data"))
    driver.call("stop")
    eventually("the files are gone", lambda: not list(master.home.rglob("shuffle_*.data")))
    master.kill("a")
    eventually("the service ends with its worker", lambda: not is_running(second.pid))


def test_a_shuffle_service_that_no_worker_has_fails_at_once(cluster: Daemons, driver: Driver) -> None:
    with pytest.raises(SparkError, match="no worker has a shuffle service on port 7337"):
        driver.start(cluster, {"spark.shuffle.service.enabled": "true"})


def test_an_executor_too_large_for_any_worker_is_reported(cluster: Daemons, driver: Driver) -> None:
    driver.start(cluster, ONE_EXECUTOR | {"spark.executor.memory": "10g"})
    eventually("the driver warns", lambda: "needs 11g, the largest worker has 4g" in driver.log())


def test_executors_go_when_the_driver_dies(tmp_path: Path, cluster: Daemons, driver: Driver) -> None:
    app = driver.start(cluster, {"spark.executor.instances": "1"})
    GatedJob(driver, tmp_path).wait_for_task_on(0)
    (executor,) = cluster.executors(app)
    driver.kill()
    eventually("the application fails", lambda: cluster.client.status(app)["state"] == "failed")
    eventually("its cores return", lambda: not any(w["cores_used"] for w in cluster.client.status()["workers"]))
    assert not is_running(executor["pid"])


def test_a_session_is_of_the_user_whose_token_it_holds(master: Daemons, driver: Driver) -> None:
    app = driver.start(master, {"spark.hearth.tokenFile": str(master.log_in("loader") / "token")})
    assert master.client.status(app)["user"] == "loader"
