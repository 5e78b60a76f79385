import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from daemons import Daemons, running_master
from spark_driver import Installation

QUEUES = """
[queues.engines]

[queues.urgent]
min = { cores = 1 }
preempt_after = "250ms"
"""


@pytest.fixture
def master(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Daemons]:
    """With no workers."""
    home = tmp_path_factory.mktemp("home")
    (home / "queues.toml").write_text(QUEUES)
    with running_master(home, "--queues", str(home / "queues.toml"), "--preemption-grace", "10s") as daemons:
        yield daemons


@pytest.fixture
def cluster(master: Daemons) -> Daemons:
    """Two workers of one core, each with a host and a rack of its own."""
    master.start_worker("a", "--cores", "1", "--host", "127.0.0.2", "--rack", "left")
    master.start_worker("b", "--cores", "1", "--host", "127.0.0.3", "--rack", "right")
    return master


@pytest.fixture(scope="session")
def job_jar(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Job.java, for both versions of Spark."""
    folder, jars = tmp_path_factory.mktemp("jar"), f"{Installation.of('3.5').home}/jars/*"
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", folder, Path(__file__).with_name("Job.java")], check=True)
    subprocess.run(["jar", "--create", "--file", "job.jar", "Job.class"], cwd=folder, check=True)
    return folder / "job.jar"


@pytest.fixture
def certificate(tmp_path: Path) -> Path:
    """Self-signed, with its key beside it."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", "/CN=hearth"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", "web.pem", "-keyout", "web.key"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "web.pem"


@pytest.fixture
def https_cluster(tmp_path_factory: pytest.TempPathFactory, certificate: Path) -> Iterator[Daemons]:
    flags = ("--webui-cert", str(certificate), "--webui-key", str(certificate.with_suffix(".key")))
    with running_master(tmp_path_factory.mktemp("home"), *flags, ca_file=certificate) as daemons:
        daemons.start_worker("a", "--cores", "2")
        yield daemons
