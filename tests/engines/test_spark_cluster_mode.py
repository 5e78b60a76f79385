"""`hearth spark-submit`, and drivers that run in the cluster."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from daemons import PATIENCE_SECONDS, Daemons, eventually
from spark_driver import Installation, as_options

SPARK = Installation.of("4")
CLUSTER = ("--deploy-mode", "cluster")
DETACHED = (*CLUSTER, "--conf", "spark.hearth.wait=false")

REPORT = """
import sys
from pathlib import Path
from pyspark import SparkContext, SparkFiles

import helper

context = SparkContext()
print(context.parallelize([20], 1).map(lambda n: helper.double(n) + int(Path(SparkFiles.get("n")).read_text())).sum())
print(sys.argv[1:], context.getConf().get("spark.motto"))
context.stop()
sys.exit(7)
"""

# Each batch appends its rows to a file. A driver that starts again may repeat the batch that was under way.
STREAM = """
import sys
from pathlib import Path
from pyspark.sql import SparkSession

folder = Path(sys.argv[1])

def note(rows, batch):
    values = [row.value for row in rows.collect()]
    with (folder / "seen").open("a") as seen:
        print(batch, *values, file=seen)

lines = SparkSession.builder.getOrCreate().readStream.text(str(folder / "in"))
lines.writeStream.foreachBatch(note).option("checkpointLocation", str(folder / "checkpoint")).start().awaitTermination()
"""


def command(*arguments: str | Path) -> list[str]:
    return [os.environ["HEARTH_BIN"], "spark-submit", *as_options({}), *map(str, arguments)]


def spark_submit(
    daemons: Daemons, *arguments: str | Path, spark: Installation = SPARK, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    env = daemons.env | spark.env
    done = subprocess.run(
        command(*arguments), env=env, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
    )
    print(done.stderr)
    return done


@pytest.fixture
def cluster(master: Daemons) -> Daemons:
    master.start_worker("a", "--cores", "4", memory="16g")
    return master


@pytest.mark.parametrize("version", ["4", "3.5"])
def test_a_python_program_is_one_application_with_its_files_and_its_status(
    version: str, tmp_path: Path, cluster: Daemons
) -> None:
    for name, text in {"report.py": REPORT, "helper.py": "def double(n): return 2 * n", "two.txt": "2"}.items():
        (tmp_path / name).write_text(text)
    options = ["--queue", "engines", "--num-executors", "1", "--py-files", "helper.py", "--files", "two.txt#n"]
    options += ["--conf", "spark.motto={node} é", "--conf", "spark.hearth.historyServer=history:18080"]
    options += ["--conf", "spark.eventLog.enabled=true", "--conf", f"spark.eventLog.dir={tmp_path}"]
    program = ["report.py", "{node}", "a\\b c"]
    done = spark_submit(cluster, *CLUSTER, *options, *program, spark=Installation.of(version), cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-2:]) == (7, ["42", f"{program[1:]} {{node}} é"])

    (app,) = cluster.client.status()["applications"]
    assert (app["name"], app["queue"], app["state"]) == ("report.py", "engines", "failed")
    assert [executor["memory"] >> 20 for executor in app["executors"]] == [512 + 2 * 384, 512 + 384]
    assert app["link"] == f"http://history:18080/history/{app['id']}"
    assert list(tmp_path.glob(f"*{app['id']}*"))


def test_the_cause_of_a_python_driver_that_raises_is_its_exception(tmp_path: Path, cluster: Daemons) -> None:
    (tmp_path / "fails.py").write_text("1 / 0")
    assert spark_submit(cluster, *CLUSTER, tmp_path / "fails.py").returncode == 1
    error = "its driver ended on a: exit status 1: ZeroDivisionError: division by zero"
    assert cluster.client.status("fails.py")["error"] == error


def test_four_applications_on_four_cores_all_finish(job_jar: Path, tmp_path: Path, cluster: Daemons) -> None:
    results = [tmp_path / str(number) for number in range(4)]
    options = (*DETACHED, "--num-executors", "1", "--class", "Job", job_jar)
    apps = [spark_submit(cluster, *options, "sum", result).stdout.strip() for result in results]
    assert "lets drivers have 50%" in cluster.run("why", apps[-1])
    for app in apps:
        cluster.client.wait(app, timeout=PATIENCE_SECONDS)
    assert [result.read_text() for result in results] == ["10"] * 4

    cluster.kill("master")
    cluster.start_master()
    assert [cluster.client.status(app)["state"] for app in apps] == ["finished"] * 4


def test_tasks_that_run_spark_on_every_core_all_finish_in_their_queue(
    job_jar: Path, tmp_path: Path, master: Daemons
) -> None:
    master.start_worker("a", "--cores", "2")
    stock = [f"{SPARK.home}/bin/spark-submit", "--master", master.spark_url, "--jars", os.environ["HEARTH_SPARK_JAR"]]
    stock += [*as_options({}), "--class", "Job", str(job_jar), "sum"]
    results = [tmp_path / name for name in "ab"]
    for job in [master.client.submit_command([*stock, result], queue="engines") for result in results]:
        master.client.wait(job, timeout=PATIENCE_SECONDS)
    assert [result.read_text() for result in results] == ["10", "10"]
    sparks = [app for app in master.client.status()["applications"] if app["name"] == "Job"]
    assert sorted(app["state"] for app in sparks) == ["finished", "finished", "killed"]
    assert {app["queue"] for app in sparks} == {"engines"}


def test_in_client_mode_it_has_its_queue_its_count_and_its_true_end(
    job_jar: Path, tmp_path: Path, master: Daemons
) -> None:
    assert spark_submit(master, "--class", "Job", job_jar, "throw").returncode == 1
    assert "IllegalStateException: no input today" in (master.client.status("Job")["error"] or "")

    (tmp_path / "fails.py").write_text("import pyspark; pyspark.SparkContext(); 1 / 0")
    assert spark_submit(master, tmp_path / "fails.py").returncode == 1
    assert master.client.status("fails.py")["state"] == "failed"

    words = command("--queue", "engines", "--num-executors", "3", "--class", "Job", job_jar, "sleep")
    with subprocess.Popen(words, env=master.env | SPARK.env, stdout=subprocess.PIPE, text=True) as driver:
        assert driver.stdout
        assert driver.stdout.readline() == "asleep\n"
        running = master.client.status("Job")
        driver.send_signal(signal.SIGTERM)
    assert (running["queue"], running["target_executors"]) == ("engines", 3)
    assert master.client.status("Job")["state"] == "killed"


def test_mistakes_are_named_before_anything_runs(tmp_path: Path, master: Daemons) -> None:
    (script := tmp_path / "a.py").touch()
    for arguments, words in [
        ((*CLUSTER, tmp_path / "absent.jar"), "there is no"),
        ((*CLUSTER, "--driver-memory", "lots", script), "spark.driver.memory"),
        ((*CLUSTER, "--queue", "nowhere", script), "engines"),
        (("--master", "yarn", script), "leave --master out"),
    ]:
        done = spark_submit(master, *arguments)
        assert (done.returncode, words in done.stderr) == (2, True), arguments
    assert master.client.status()["applications"] == []


def test_a_driver_whose_master_goes_while_it_starts_finds_another(
    job_jar: Path, tmp_path: Path, cluster: Daemons
) -> None:
    cluster.start_standbys()
    app = spark_submit(cluster, *DETACHED, "--class", "Job", job_jar, "sum", tmp_path / "sum").stdout.strip()
    eventually("the driver runs", lambda: cluster.executors(app, "running"))
    cluster.kill("master")
    cluster.client.wait(app, timeout=PATIENCE_SECONDS)
    assert (tmp_path / "sum").read_text() == "10"


def test_a_supervised_stream_outlives_its_drivers_worker_and_the_master(tmp_path: Path, master: Daemons) -> None:
    def feed(word: str) -> None:
        """Returns once its batch is in the checkpoint."""
        commits = tmp_path / "checkpoint" / "commits"
        batch = len(list(commits.glob("[0-9]*")))
        (tmp_path / word).write_text(word)
        (tmp_path / word).rename(tmp_path / "in" / word)
        eventually(f"{word} is committed", (commits / str(batch)).exists)

    def drivers() -> list[str]:
        executors = client.status(app)["executors"]
        return [executor["node"] for executor in executors if executor["profile"] == 0]

    master.start_standbys()
    client = master.client
    for node in "ab":
        master.start_worker(node, "--cores", "2")
    (tmp_path / "in").mkdir()
    (tmp_path / "stream.py").write_text(STREAM)
    options = (*DETACHED, "--supervise", "--num-executors", "1")
    app = spark_submit(master, *options, tmp_path / "stream.py", tmp_path).stdout.strip()
    feed("first")
    master.kill(drivers()[0])
    feed("second")
    assert sorted(drivers()) == ["a", "b"]
    master.kill("master")
    # The next batch then needs an executor from the next leader.
    client.kill(app, executor=client.status(app)["executors"][-1]["id"])
    feed("third")
    assert len(drivers()) == 2
    assert (tmp_path / "seen").read_text().splitlines() == ["0 first", "1 second", "2 third"]
