"""The Python client of the HTTP API."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from daemons import Daemons, eventually

from hearth import ApplicationFailed, Client, HearthError, Refused, Unavailable


def test_a_command_gets_its_items_exactly(cluster: Daemons) -> None:
    client, items = cluster.client, ["plain", '"it\'s" $HOME \\ \x7f', "é 🔥 &=?"]
    app = client.submit_command(["printf", "%s\\n", "{}"], items=items, name="a/b?c", queue="engines")
    finished = client.wait("a/b?c")
    assert (finished["id"], finished["queue"], finished["tasks"]["finished"]) == (app, "engines", 3)
    assert client.logs(app).decode().splitlines() == items
    assert client.logs(app, task=0) == b"plain\n"
    assert client.logs(app, item=items[2]).decode() == items[2] + "\n"
    assert [task["item"] for task in client.tasks(app)] == items


def test_a_job_file_is_read_from_its_own_folder(cluster: Daemons, tmp_path: Path) -> None:
    (tmp_path / "lines.txt").write_text("a\nb\n")
    (tmp_path / "job.toml").write_bytes(b'\xef\xbb\xbf[steps.count]\r\ninput = "*.txt"\r\n\r\nrun = "wc -l"')
    app = cluster.client.submit(tmp_path / "job.toml")
    cluster.client.wait(app)
    assert cluster.client.logs(app) == b"2\n"


def test_a_file_name_is_not_taken_for_a_job(master: Daemons) -> None:
    with pytest.raises(ValueError, match=r"pass Path\('job.toml'\)"):
        master.client.submit("job.toml")


def test_items_may_be_paths_and_the_folder_is_the_one_given(cluster: Daemons, tmp_path: Path) -> None:
    client = cluster.client
    (tmp_path / "a.txt").write_text("a\n")
    app = client.submit_command(["cat", "{}", Path("a.txt")], items=tmp_path.glob("*.txt"), folder=tmp_path)
    assert client.logs(client.wait(app)["id"]) == b"a\na\n"
    app = client.submit_command(["pwd"])
    assert app in client.logs(client.wait(app)["id"]).decode()


def test_a_failure_names_the_task_that_no_retry_saved(cluster: Daemons) -> None:
    job = '[steps.a]\neach = "0-1"\nretries = 1\nrun = "test $HEARTH_ITEM.$HEARTH_ATTEMPT = 0.1"'
    with pytest.raises(ApplicationFailed) as failure:
        cluster.client.wait(cluster.client.submit(job))
    task = failure.value.task
    assert task is not None
    assert (task["index"], task["attempt"]) == (1, 1)


def test_wait_raises_unless_the_application_finished(cluster: Daemons) -> None:
    client = cluster.client
    failing = client.submit_command(["sh", "-c", "echo oops >&2; exit 3"])
    with pytest.raises(ApplicationFailed) as failure:
        client.wait(failing)
    assert failure.value.application["state"] == "failed"
    assert str(failure.value).endswith("exit status 3\noops")
    assert [task["exit_code"] for task in client.tasks(failing, state="failed")] == [3]
    assert client.logs(failing, task=0, stderr=True) == b"oops\n"

    endless = client.submit_command(["sleep", "infinity"])
    with pytest.raises(TimeoutError):
        client.wait(endless, timeout=0.05)
    eventually("it runs", lambda: cluster.executors(endless, "running"))
    client.kill(endless, executor=0)
    eventually("it runs again", lambda: [executor["id"] for executor in cluster.executors(endless)] == [1])
    assert client.kill(endless)["state"] == "killed"
    with pytest.raises(ApplicationFailed, match="killed"):
        client.wait(endless)


def test_wait_rides_out_a_restart_of_the_master(cluster: Daemons, tmp_path: Path) -> None:
    app = cluster.client.submit_command(["sh", "-c", "until test -e open; do sleep 0.05; done"], folder=tmp_path)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(cluster.client.wait, app, timeout=120)
        eventually("it runs", lambda: cluster.executors(app, "running"))
        cluster.kill("master")
        cluster.start_master()
        (tmp_path / "open").touch()
        assert waiting.result()["state"] == "finished"


def test_why(cluster: Daemons) -> None:
    app = cluster.client.submit('[steps.large]\nrun = "true"\ncores = 64')
    (waiting,) = eventually("it asks for an executor", lambda: cluster.client.why(app))
    assert waiting["hopeless"]
    assert "64 cores" in waiting["message"]


def test_it_finds_the_running_master(master: Daemons, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HEARTH_HOME", str(master.home))
    token = master.home / "token"
    token.write_bytes(b"\xef\xbb\xbf" + token.read_bytes().strip() + b"\r\n\r\n")
    client = Client()
    assert client.status()["workers"] == []
    master.kill("master")
    with pytest.raises(Unavailable, match="cannot reach"):
        client.status()
    with pytest.raises(Unavailable, match="no master is running"):
        Client()


def test_refusals_name_their_cause(master: Daemons) -> None:
    with pytest.raises(Refused, match="refused the token"):
        Client(master.client.url, token="wrong").status()
    with pytest.raises(Refused, match="nowhere") as refusal:
        master.client.submit_command(["true"], queue="nowhere")
    assert refusal.value.code == "invalid"
    with pytest.raises(Refused) as refusal:
        master.client.status("../cluster")
    assert refusal.value.code == "not_found"
    with pytest.raises(HearthError, match="http://HOST:8080"):
        Client("hearth://127.0.0.1:7077", token="any")


def test_https_checks_the_certificate(https_cluster: Daemons) -> None:
    assert [worker["node"] for worker in https_cluster.client.status()["workers"]] == ["a"]
    with pytest.raises(HearthError, match="pass its ca_file"):
        Client(https_cluster.client.url, token="any").status()


def test_it_acts_as_the_user_of_its_login_or_under_its_own_name(
    master: Daemons, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LOGNAME", "analyst")
    monkeypatch.setenv("HEARTH_HOME", str(master.home))
    analysts = Client().submit_command(["true"])
    monkeypatch.setenv("HEARTH_HOME", str(master.log_in("loader")))
    client = Client()
    assert [client.status(app)["user"] for app in (analysts, client.submit_command(["true"]))] == ["analyst", "loader"]
    with pytest.raises(Refused, match="its owner analyst"):
        client.kill(analysts)


def test_options_beat_the_jobs_keys_and_can_be_updated(cluster: Daemons, tmp_path: Path) -> None:
    client = cluster.client
    gate = client.submit_command(["sleep", "1d"], name="gate", queue=None)
    job = 'priority = 1\n[steps.s]\nenv = { A = "own" }\nrun = "echo $A $HEARTH_ITEM $HEARTH_NODE"'
    app = client.submit(
        job,
        folder=tmp_path,
        after_any=["gate"],
        priority=2,
        time_limit=timedelta(minutes=1),
        env={"A": "given"},
        array="7",
        exclude_node={"a"},
        fail_fast=True,
        output=Path("out"),
    )
    assert (client.status(app)["priority"], client.status(app)["time_limit"]) == (2, 60)
    assert gate in client.why(app)[0]["message"]
    assert client.update(app, time_limit=timedelta(hours=1), queue="engines")["time_limit"] == 3600
    client.kill(gate)
    assert client.wait(app)["queue"] == "engines"
    assert (tmp_path / "out" / "part-00000").read_text() == "given 7 b\n"


def test_every_option_of_submit_is_known_and_a_misspelt_one_is_refused(master: Daemons) -> None:
    flags = set(re.findall(r"^ +--([a-z-]+)", master.run("submit", "--help"), re.MULTILINE))
    assert len(flags) > 50
    for option in (flag.replace("-", "_") for flag in flags):
        with pytest.raises(Refused, match=f"bad `{option}`"):
            master.client.submit("[steps.s]\nrun = 'true'", **{option: "\0"})
    with pytest.raises(Refused, match="did you mean `task_cores`"):
        master.client.submit_command(["true"], task_core=2)
