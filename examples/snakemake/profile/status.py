#!/usr/bin/env python3
"""Tells Snakemake how an application is doing. For one that has failed, it also shows Hearth's account of why."""

import json
import subprocess
import sys

UNKNOWN_APPLICATION = 2


def status(app: str) -> str:
    asked = subprocess.run(["hearth", "status", "--json", app], stdout=subprocess.PIPE, check=False)
    if asked.returncode != 0:
        # Work goes on while the master is away.
        return "failed" if asked.returncode == UNKNOWN_APPLICATION else "running"
    state = json.loads(asked.stdout)["state"]
    if state in ("waiting", "running"):
        return "running"
    if state == "finished":
        return "success"
    subprocess.run(["hearth", "wait", app], check=False)
    return "failed"


if __name__ == "__main__":
    print(status(sys.argv[1]))
