"""Standalone's REST submission and `/json/`, with the programs that use them."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from daemons import PATIENCE_SECONDS, Daemons, eventually, free_port, running_master
from spark_driver import SMALL_AND_LOCAL, Installation, as_options

LOG_ALL = """
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
logger.rest.name = org.apache.spark.deploy.rest
logger.rest.level = info
"""


class Rest:
    def __init__(self, daemons: Daemons, port: int) -> None:
        self.daemons, self.port = daemons, port
        self.token = (daemons.home / "token").read_text().strip()
        self.settings = {"spark.master.rest.enabled": "true", "spark.hearth.token": self.token}

    def call(self, path: str, body: object = None, token: str | None = None) -> tuple[int, Any]:
        """With a `body` it is a POST."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            with urlopen(Request(f"http://127.0.0.1:{self.port}/v1/submissions/{path}", data, headers)) as answer:
                return answer.status, json.load(answer)
        except HTTPError as error:
            return error.code, json.load(error)

    def overview(self, token: str) -> Any:
        with urlopen(
            Request(f"{self.daemons.client.url}/json/", headers={"Authorization": f"Bearer {token}"})
        ) as answer:
            return json.load(answer)

    def spark_submit(self, spark: Installation, *arguments: str | Path) -> str:
        command = [f"{spark.home}/bin/spark-submit", "--master", f"spark://127.0.0.1:{self.port}", *arguments]
        # Without this it logs only warnings, and the answer to --status is none.
        (self.daemons.home / "log4j2.properties").write_text(LOG_ALL)
        env = self.daemons.env | spark.env | {"SPARK_CONF_DIR": str(self.daemons.home)}
        return subprocess.check_output(command, env=env, text=True, stderr=subprocess.STDOUT, timeout=PATIENCE_SECONDS)


@pytest.fixture
def rest(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Rest]:
    port = free_port()
    with running_master(tmp_path_factory.mktemp("home"), "--spark-rest-port", str(port)) as daemons:
        yield Rest(daemons, port)


@pytest.mark.parametrize("version", ["4", "3.5"])
def test_stock_spark_submit_submits_a_jar_reads_its_status_and_kills_it(
    version: str, job_jar: Path, rest: Rest
) -> None:
    spark, client = Installation.of(version), rest.daemons.client
    rest.daemons.start_worker("a", "--cores", "2", env=spark.env)
    options = ["--deploy-mode", "cluster", *as_options(rest.settings), "--class", "Job"]
    submission = re.findall(r"driver-[0-9\-]+", rest.spark_submit(spark, *options, job_jar, "sleep"))[0]
    eventually("the driver runs", lambda: b"asleep" in client.logs("Job"))
    assert "RUNNING" in rest.spark_submit(spark, "--status", submission)

    environment = Path(f"/proc/{client.status('Job')['executors'][0]['pid']}/environ").read_bytes()
    stored = b"".join(file.read_bytes() for file in (rest.daemons.home / "state").rglob("*.db*"))
    assert b"spark.driver.memory" in stored
    assert rest.token.encode() not in environment + stored

    rest.spark_submit(spark, "--kill", submission)
    assert client.status("Job")["state"] == "killed"
    assert rest.call(f"status/{submission}")[1]["driverState"] == "KILLED"


def test_airflow_follows_one_job_to_success_and_one_to_failure(job_jar: Path, tmp_path: Path, rest: Rest) -> None:
    def follow(*arguments: str) -> subprocess.CompletedProcess[str]:
        hook = {"application": str(job_jar), "java_class": "Job", "application_args": arguments, "conf": settings}
        program = [f"{os.environ['AIRFLOW_VENV']}/bin/python", str(Path(__file__).with_name("airflow_program.py"))]
        return subprocess.run(
            [*program, json.dumps(hook)], env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
        )

    spark, settings = Installation.of("4"), SMALL_AND_LOCAL | rest.settings
    rest.daemons.start_worker("a", "--cores", "2", env=spark.env)
    extra = {"deploy-mode": "cluster", "rest-port": rest.port}
    connection = {"conn_type": "spark", "host": "spark://127.0.0.1", "port": rest.port, "extra": extra}
    env = rest.daemons.env | spark.env | {"AIRFLOW_CONN_SPARK_DEFAULT": json.dumps(connection)}
    env |= {"AIRFLOW_HOME": str(tmp_path), "PATH": f"{spark.home}/bin:{env['PATH']}"}

    success = follow("sum", str(tmp_path / "sum"))
    assert success.returncode == 0, success.stderr
    assert (tmp_path / "sum").read_text() == "10"
    failure = follow("throw")
    assert (failure.returncode, "exited with status FAILED" in failure.stderr) == (1, True), failure.stderr
    assert "no input today" in (rest.daemons.client.status("Job")["error"] or "")


def test_the_protocol_and_who_may_use_it(rest: Rest) -> None:
    owner, other = ((rest.daemons.log_in(name) / "token").read_text().strip() for name in ("loader", "analyst"))
    request = {"action": "CreateSubmissionRequest", "appResource": "file:/a.jar", "mainClass": "A", "colour": "red"}
    create = request | {"sparkProperties": {"spark.driver.cores": 2}}
    for body, token, status, words in [
        (create, None, 401, "spark.hearth.token"),
        (create, "wrong", 401, "the token is wrong"),
        (request, owner, 400, "malformed"),
        (request | {"sparkProperties": {"spark.yarn.queue": "nowhere"}}, owner, 400, "nowhere"),
    ]:
        code, answer = rest.call("create", body, token)
        assert (code, answer["action"], words in answer["message"]) == (status, "ErrorResponse", True), answer

    created = rest.call("create", create, owner)[1]
    submission = created["submissionId"]
    assert (created["success"], created["unknownFields"]) == (True, ["colour"])
    app = rest.daemons.client.status("A")
    assert app["user"] == "loader"
    assert [rest.overview(token)["activedrivers"][0]["id"] for token in (owner, other)] == [submission, app["id"]]

    rest.daemons.kill("master")
    rest.daemons.start_master()
    assert rest.call("readyz")[1]["success"]
    assert rest.call(f"status/{submission}")[1]["driverState"] == "SUBMITTED"
    for code, answer in (rest.call(f"status/{submission}0"), rest.call(f"kill/{submission}0", {})):
        assert (code, answer["success"], "driverState" in answer) == (200, False, False)
    assert [rest.call(f"kill/{submission}", {})[1]["success"] for _ in range(2)] == [True, False]

    rest.daemons.start_worker("a", "--cores", "3")
    overview = rest.overview(owner)
    assert [overview[key] for key in ("status", "aliveworkers", "cores", "memory")] == ["ALIVE", 1, 3, 4096]
    assert [[it["state"] for it in overview[key]] for key in ("completedapps", "completeddrivers")] == [["KILLED"]] * 2
