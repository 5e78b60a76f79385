"""The profile of an executor that is a Dask worker."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from distributed.security import Security

UNITS = "kmgt"


def worker_name(executor: int | str) -> str:
    """Dask would turn a bare number into an integer."""
    return f"exec-{executor}"


def parse_size(size: int | str) -> int:
    """Bytes. Units are binary, as everywhere in Hearth."""
    if isinstance(size, int):
        return size
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) ?([{UNITS}])(?:i?b)?", size.strip().lower())
    if not match:
        raise ValueError(f"{size!r} is not a size: write it as in '512m' or '1.5GiB'")
    return int(float(match[1]) * 1024 ** (1 + UNITS.index(match[2])))


@dataclass(frozen=True)
class WorkerShape:
    cores: int
    memory: int
    resources: Mapping[str, int]
    python: str
    arguments: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None

    def profile(self, scheduler_address: str, security: Security) -> dict[str, object]:
        options = {
            "--name": worker_name("{executor_id}"),
            "--nthreads": "{cores}",
            "--memory-limit": str(self.memory or "auto"),
            "--local-directory": "{scratch_dir}",
            "--dashboard-address": "127.0.0.1:0",
            "--death-timeout": "60",
        }
        # Dask's default is every interface. The brackets are for IPv6, and harm no other host.
        if not any(argument.startswith(("--interface", "--listen-address")) for argument in self.arguments):
            options["--host"] = "[{host}]"
        if self.resources:
            options["--resources"] = ",".join(f"{name}={amount}" for name, amount in self.resources.items())
        command = [self.python, "-m", "distributed.cli.dask_worker", scheduler_address, "--no-dashboard"]
        command += [part for option in options.items() for part in option]
        # Tasks may start processes of their own, which Python forbids under a daemon process.
        env = {"DASK_DISTRIBUTED__WORKER__DAEMON": "False"}
        return {
            "command": [*command, *self.arguments],
            "cores": self.cores,
            "memory": self.memory,
            "resources": dict(self.resources),
            "env": {**env, **_credentials(security), **self.env},
            "cwd": self.cwd,
        }


def _credentials(security: Security) -> dict[str, str]:
    """Keys travel in the environment, because anybody on a worker can read a process's arguments."""
    if not security.require_encryption:
        return {}
    tls = security.get_tls_config_for_role("worker")
    settings = {"CA_FILE": tls["ca_file"], "WORKER__CERT": tls["cert"], "WORKER__KEY": tls["key"]}
    # To Dask, a value of several lines is the PEM itself and any other is a path.
    pems = {name: value if "\n" in value else Path(value).read_text() for name, value in settings.items() if value}
    return {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        **{f"DASK_DISTRIBUTED__COMM__TLS__{name}": pem for name, pem in pems.items()},
    }
