"""Hearth's commands and daemons, in a home of their own."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

# Long enough for a busy machine. Only a failing test waits this long.
PATIENCE_SECONDS = 90


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


class Sandbox:
    def __init__(self, folder: Path, stack: ExitStack, home: str = "home") -> None:
        self.folder = folder
        self._stack = stack
        self._home = folder / home
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HEARTH_")}
        self._env = inherited | {"HEARTH_HOME": str(self._home)}
        self._ports = ["--port", "0", "--webui-port", "0"]

    def start_master(self, *flags: str) -> None:
        """Again on the same ports, if it has run before."""
        self.master = self._start("master", *self._ports, *flags)
        status = self.json("status")
        self.web, self.token = status["web"], (self._home / "token").read_text().strip()
        self._ports = ["--port", str(urlsplit(status["master"]).port), "--webui-port", str(urlsplit(self.web).port)]

    def join_master(self, name: str) -> subprocess.Popen[bytes]:
        address = self.json("status")["master"]
        return self._start("master", "--join", address, "--state-dir", name, "--port", "0", "--webui-port", "0")

    def start_worker(self, node: str, *flags: str) -> subprocess.Popen[bytes]:
        return self._start("worker", "--port", "0", "--node", node, *flags)

    def add_user(self, name: str, *flags: str) -> "Sandbox":
        """The same cluster, from that user's home."""
        user = Sandbox(self.folder, self._stack, f"home-of-{name}")
        (self.folder / "login").write_text(self.run("user", "add", name, *flags))
        user.run("login", "login")
        user.web = self.web
        return user

    def run(self, *arguments: str, exits: int = 0) -> str:
        with self._open(arguments) as process:
            try:
                output, _ = process.communicate(timeout=PATIENCE_SECONDS)
            finally:
                process.kill()
        assert process.returncode == exits, f"hearth {arguments}"
        return output.decode()

    def json(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--json"))

    def call(self, path: str, body: object = None, user: str | None = None) -> bytes:
        """Over HTTP. Under another name the secret's holder is still an administrator, whose work any worker runs."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        headers |= {"Hearth-User": user} if user else {}
        request = Request(self.web + path, json.dumps(body).encode() if body else None, headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            return bytes(response.read())

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        """It is killed at the end of the test."""
        process = self._stack.enter_context(self._open(arguments))
        self._stack.callback(process.kill)
        return process

    def _start(self, *arguments: str) -> subprocess.Popen[bytes]:
        daemon = self.spawn(*arguments)
        assert daemon.stdout
        assert b"is ready" in daemon.stdout.readline(), f"hearth {arguments} did not start"
        return daemon

    def _open(self, arguments: tuple[str, ...]) -> subprocess.Popen[bytes]:
        command = [os.environ["HEARTH_BIN"], *arguments]
        return subprocess.Popen(command, env=self._env, cwd=self.folder, stdout=subprocess.PIPE)
