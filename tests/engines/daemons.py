"""A master and its workers, as real processes on loopback."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from hearth import Client, Executor

T = TypeVar("T")

# Generous, because a JVM starts slowly on a busy machine. Only a failing test waits this long.
PATIENCE_SECONDS = 240


def eventually(what: str, condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_running(pid: int | None) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Daemons:
    def __init__(self, home: Path, master_flags: tuple[str, ...], ca_file: Path | None) -> None:
        self.home = home
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HEARTH_", "SPARK_"))}
        self.env = inherited | {"HEARTH_HOME": str(home), "HEARTH_SPARK_JAR": os.environ["HEARTH_SPARK_JAR"]}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._master_flags = master_flags
        self._ca_file = ca_file
        self._ports = ("--port", "0", "--webui-port", "0")

    def start_master(self) -> None:
        """Again on the same ports, if it has run before."""
        banner = self._start("master", "master", *self._ports, *self._master_flags)
        self.spark_url = next(word for word in banner.split() if word.startswith("spark+hearth"))
        announcement = json.loads((self.home / "run" / "master.json").read_text())
        master_port, web_port = (str(urlsplit(announcement[key]).port) for key in ("master", "web"))
        self._ports = ("--port", master_port, "--webui-port", web_port)
        self.client = Client(announcement["web"], token=(self.home / "token").read_text(), ca_file=self._ca_file)

    def start_standbys(self) -> None:
        """Two more masters. The client stays one that was given the first alone."""
        for name in ("second", "third"):
            flags = ("--port", "0", "--webui-port", "0", "--state-dir", str(self.home / name))
            self._start(name, "master", *flags, "--join", f"127.0.0.1:{self._ports[1]}", *self._master_flags)
        eventually("both follow", lambda: self.run("masters").count("follower") == 2)

    def start_worker(self, node: str, *flags: str, env: dict[str, str] | None = None, memory: str = "4g") -> None:
        self._start(node, "worker", "--port", "0", "--node", node, "--memory", memory, *flags, env=env)

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def run(self, *arguments: str) -> str:
        command = [os.environ["HEARTH_BIN"], *arguments]
        return subprocess.check_output(command, env=self.env, text=True, timeout=PATIENCE_SECONDS)

    def log_in(self, name: str) -> Path:
        """The `HEARTH_HOME` of a new user."""
        home, login = self.home / f"home-of-{name}", self.run("user", "add", name)
        command = [os.environ["HEARTH_BIN"], "login", "-"]
        subprocess.run(command, env=self.env | {"HEARTH_HOME": str(home)}, input=login, text=True, check=True)
        return home

    def start_rival(self) -> str:
        """An application that wants a core for ever. Returns its id once it runs."""
        rival = self.client.submit_command(["sleep", "1d"], name="rival")
        eventually("the rival runs", lambda: self.client.status(rival)["tasks"]["running"])
        return rival

    def executors(self, app: str, *states: str) -> list[Executor]:
        """By default those that hold resources."""
        wanted = states or ("launching", "running")
        return [executor for executor in self.client.status(app)["executors"] if executor["state"] in wanted]

    def _start(self, name: str, *arguments: str, env: dict[str, str] | None = None) -> str:
        banner = self.home / f"{name}.out"
        with banner.open("w") as stdout, (self.home / f"{name}.log").open("a") as stderr:
            command = [os.environ["HEARTH_BIN"], *arguments]
            process = subprocess.Popen(command, env=self.env | (env or {}), stdout=stdout, stderr=stderr)
        self.processes[name] = process
        eventually(f"{name} is ready", lambda: "is ready" in banner.read_text() or process.poll() is not None)
        assert process.poll() is None, (self.home / f"{name}.log").read_text()
        return banner.read_text()


@contextmanager
def running_master(home: Path, *flags: str, ca_file: Path | None = None) -> Iterator[Daemons]:
    daemons = Daemons(home, flags, ca_file)
    try:
        daemons.start_master()
        yield daemons
    finally:
        for name in list(daemons.processes):
            daemons.kill(name)
