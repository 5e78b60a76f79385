"""Hearth's commands and daemons, in a home of their own."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# Long enough for a busy machine. Only a failing test waits this long.
PATIENCE_SECONDS = 90


class Sandbox:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self._stack = stack
        self._home = folder / "home"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HEARTH_")}
        self._env = inherited | {"HEARTH_HOME": str(self._home)}
        self._ports = ["--port", "0", "--webui-port", "0"]

    def start_master(self, *flags: str) -> None:
        """Again on the same ports, if it has run before."""
        self.master = self._start("master", *self._ports, *flags)
        status = self.json("status")
        self.web, self.token = status["web"], (self._home / "token").read_text().strip()
        self._ports = ["--port", str(urlsplit(status["master"]).port), "--webui-port", str(urlsplit(self.web).port)]

    def start_worker(self, node: str, *flags: str) -> None:
        self._start("worker", "--port", "0", "--node", node, *flags)

    def run(self, *arguments: str) -> str:
        command = [os.environ["HEARTH_BIN"], *arguments]
        return subprocess.check_output(command, env=self._env, cwd=self.folder, text=True, timeout=PATIENCE_SECONDS)

    def json(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--json"))

    def _start(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [os.environ["HEARTH_BIN"], *arguments]
        daemon = subprocess.Popen(command, env=self._env, cwd=self.folder, stdout=subprocess.PIPE)
        self._stack.enter_context(daemon)
        self._stack.callback(daemon.kill)
        assert daemon.stdout
        assert b"is ready" in daemon.stdout.readline(), f"hearth {arguments} did not start"
        return daemon
