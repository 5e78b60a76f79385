#!/usr/bin/env python3
"""Submits one of Snakemake's job scripts, with its rule's threads and resources, and prints the application's id."""

import fcntl
import json
import os
import sys
from pathlib import Path

PROPERTIES = "# properties = "
FLAG_OF_RESOURCE = {
    "mem_mb": "--task-memory={}m",
    "runtime": "--time-limit={}m",
    "gpu": "--resource=gpu={}",
    "hearth_queue": "--queue={}",
    "hearth_require": "--require={}",
}


def main() -> None:
    script = sys.argv[1]
    line = next(line for line in Path(script).read_text().splitlines() if line.startswith(PROPERTIES))
    job = json.loads(line.removeprefix(PROPERTIES))
    resources = job["resources"]
    flags = [flag.format(resources[name]) for name, flag in FLAG_OF_RESOURCE.items() if resources.get(name)]

    # The lock passes to `hearth submit`, so the sidecar can wait for a submission that is under way.
    run = Path(os.environ["SNAKEMAKE_CLUSTER_SIDECAR_VARS"])
    lock = os.open(run, os.O_RDONLY)
    os.set_inheritable(lock, True)
    fcntl.flock(lock, fcntl.LOCK_SH)
    if not run.exists():
        sys.exit("this run of Snakemake is over")
    name = f"{job.get('rule') or job['groupid']}.{job['jobid']}.{run.name}"
    flags += ["--detach", f"--name={name}", f"--task-cores={job['threads']}", f"--cwd={os.getcwd()}"]
    os.execvp("hearth", ["hearth", "submit", *flags, "--", script])


if __name__ == "__main__":
    main()
