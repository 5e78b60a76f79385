#!/usr/bin/env python3
"""Gives a run of Snakemake its name, and kills all that it has left unfinished once it is over.

Snakemake's own cancelling misses the job that it is submitting, and all those whose status it is checking.
"""

import fcntl
import json
import os
import signal
import subprocess
import tempfile


def main() -> None:
    snakemake = os.getppid()
    # Ctrl-C and a closed terminal are for Snakemake, which then sends TERM or dies.
    os.setsid()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    lock, path = tempfile.mkstemp(prefix="snakemake-")
    print(path, flush=True)
    while os.getppid() == snakemake and signal.sigtimedwait([signal.SIGTERM], 0.5) is None:
        pass

    os.unlink(path)
    fcntl.flock(lock, fcntl.LOCK_EX)
    applications = json.loads(subprocess.check_output(["hearth", "status", "--json"]))["applications"]
    own = (app for app in applications if app["name"].endswith(f".{os.path.basename(path)}"))
    if unfinished := [app["id"] for app in own if app["state"] in ("waiting", "running")]:
        subprocess.run(["hearth", "kill", *unfinished], check=True)


if __name__ == "__main__":
    main()
