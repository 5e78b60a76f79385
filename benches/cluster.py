"""Hearth's daemons on loopback, and timed commands against them."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MIB = 1 << 20


def seconds(*command: str | Path, env: dict[str, str] | None = None) -> float:
    """How long a command takes. Its output is captured, and it must succeed."""
    start = time.perf_counter()
    run = subprocess.run(command, env=env, capture_output=True, check=False)
    if run.returncode:
        raise RuntimeError(f"{command} failed: {run.stderr.decode()}")
    return time.perf_counter() - start


def resident_mib(pid: int, key: str) -> float:
    """`VmRSS` is a process's resident memory now, and `VmHWM` its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) * 1024 / MIB


@dataclass
class Hearth:
    """The binary, with a home of its own."""

    binary: Path
    home: Path
    stack: ExitStack
    daemons: list[subprocess.Popen[bytes]] = field(default_factory=list)

    @property
    def env(self) -> dict[str, str]:
        others = {name: value for name, value in os.environ.items() if not name.startswith("HEARTH_")}
        return others | {"HEARTH_HOME": str(self.home)}

    def spawn(self, *command: str | Path) -> subprocess.Popen[bytes]:
        """Starts a process that ends with this home."""
        process = subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def start_daemon(self, *arguments: str) -> None:
        daemon = self.spawn(self.binary, *arguments, "--port", "0")
        if not daemon.stdout or b"is ready" not in daemon.stdout.readline():
            raise RuntimeError(f"hearth {arguments} did not start")
        self.daemons.append(daemon)

    def start(self, workers: int, cores: int = 1) -> None:
        self.start_daemon("master", "--webui-port", "0")
        for number in range(workers):
            self.start_daemon("worker", "--cores", str(cores), "--node", f"n{number}")

    def start_light(self, program: Path, workers: int) -> subprocess.Popen[bytes]:
        self.start(0)
        light = self.spawn(program, self.json("status")["master"], str(workers))
        while len(self.json("status")["workers"]) < workers:
            if light.poll() is not None:
                raise RuntimeError("the light workers did not start")
            time.sleep(0.25)
        return light

    def seconds(self, *arguments: str | Path) -> float:
        return seconds(self.binary, *arguments, env=self.env)

    def output(self, *arguments: str | Path) -> bytes:
        return subprocess.check_output([self.binary, *arguments], env=self.env, stderr=subprocess.DEVNULL)

    def json(self, *arguments: str) -> Any:
        return json.loads(self.output(*arguments, "--json"))

    def peak_mib(self, *arguments: str, pause: float = 0.01) -> float:
        """The peak resident memory of one command, sampled until it ends."""
        client, peak = self.spawn(self.binary, *arguments), 0.0
        while client.poll() is None:
            try:
                peak = resident_mib(client.pid, "VmHWM")
            except StopIteration:  # It has just ended.
                continue
            time.sleep(pause)
        if client.returncode:
            raise RuntimeError(f"hearth {arguments} failed")
        return peak


@contextmanager
def fresh_hearth(binary: Path) -> Iterator[Hearth]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, ExitStack() as stack:
        yield Hearth(binary, Path(home), stack)
