"""A client for Hearth's HTTP API. The Dask cluster is in `hearth.dask`."""

from hearth.client import Client
from hearth.errors import ApplicationFailed, HearthError, Refused, Unavailable
from hearth.views import Application, Cluster, Executor, Task, Waiting, Worker

__all__ = [
    "Application",
    "ApplicationFailed",
    "Client",
    "Cluster",
    "Executor",
    "HearthError",
    "Refused",
    "Task",
    "Unavailable",
    "Waiting",
    "Worker",
]
