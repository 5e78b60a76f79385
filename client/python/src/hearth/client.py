"""Submitting and steering applications."""

import json
import math
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, cast, overload

from hearth._api import RETRY_SECONDS, Api, NoLeader, StrPath, T, persist
from hearth.errors import ApplicationFailed, HearthError
from hearth.views import Application, Cluster, Task, Waiting, is_over

POLL_SECONDS = 10.0


class Client:
    """A master's HTTP API. Where a method takes `app`, that is an id, or a name for the latest of that name.

    `url` is the address of a master's page, or several with commas. By default it is that of the master or the login
    in `HEARTH_HOME`.
    `token` is by default the contents of `$HEARTH_HOME/token`. `ca_file` holds PEM certificates to trust for HTTPS.
    `patience` is how many seconds a wait lasts through the absence of the master.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: StrPath | None = None,
        patience: float = 300.0,
    ) -> None:
        self._api = Api(url, token, ca_file)
        self.patience = patience

    @property
    def url(self) -> str:
        return str(self._api.address)

    def submit(self, job: str | os.PathLike[str], *, folder: StrPath | None = None, **options: object) -> str:
        """Starts a detached job and returns its id. A string is a job file's text, and a `Path` is the file.

        The job's relative paths start at `folder` on a worker, by default a file's own folder.

        `options` are those of `hearth submit`, with `_` for `-`, and beat the job's own keys as flags do. The master
        knows and checks them: `task_memory="2g"`, `time_limit=timedelta(hours=1)`, `after=[app]`, `env={"A": "1"}`.
        """
        if not isinstance(job, str):
            file = Path(job).absolute()
            job, folder = file.read_text(encoding="utf-8-sig"), folder or file.parent
        elif "\n" not in job and (job.endswith(".toml") or os.path.isfile(job)):
            raise ValueError(f"a string is a job's text: to submit the file, pass Path({job!r})")
        body = {"kind": "tasks", "job": job, "folder": None if folder is None else os.path.abspath(folder)}
        return str(self._call("POST", "applications", body={**body, "options": _plain(options)})["id"])

    def submit_command(
        self,
        command: Sequence[StrPath],
        *,
        items: Iterable[StrPath] | None = None,
        folder: StrPath | None = None,
        **options: object,
    ) -> str:
        """Runs `command` with no shell: once, or once for each item, which takes the place of `{}`.

        It runs in `folder`. With none it runs in its executor's own folder, so pass `folder="."` for relative paths.
        `options` are as for `submit`.
        """
        if isinstance(command, str) or isinstance(items, str):
            raise TypeError('command and items are lists, such as ["gzip", "{}"] and ["a.txt", "b.txt"]')
        top = _toml(name=os.path.basename(next(iter(command), "")))
        step = _toml(run=_strings(command), each=None if items is None else _strings(items))
        return self.submit(f"{top}[steps.main]\n{step}", folder=folder, **options)

    def wait(self, app: str, *, timeout: float | None = None) -> Application:
        """Returns the application once it has finished. Raises `ApplicationFailed`, or `TimeoutError`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        application = self.status(app)
        self._announce_waiting(application["id"])

        def poll() -> Application:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise TimeoutError(f"{application['id']} is still {application['state']} after {timeout}s")
            wait = f"{math.ceil(min(remaining, POLL_SECONDS) * 1000)}ms"
            path = ("applications", application["id"], "events")
            return cast(Application, self._api.call("GET", *path, after=application["revision"], wait=wait))

        while not is_over(application):
            application = persist(poll, self.patience)
        # An event holds only the executors that changed.
        application = persist(lambda: self.status(application["id"]), self.patience)
        if application["state"] != "finished":
            raise ApplicationFailed(application, self._first_failure(application))
        return application

    def _first_failure(self, application: Application) -> Task | None:
        """The last attempt of the first task that failed for good. Failing to fetch it must not hide the failure."""
        first = None
        if application["tasks"]["failed"]:
            with suppress(HearthError):
                for attempt in self.tasks(application["id"]):
                    is_retry = first and (first["step"], first["index"]) == (attempt["step"], attempt["index"])
                    if first and not is_retry:
                        break
                    first = attempt if attempt["state"] == "failed" else None
        return first

    @overload
    def status(self) -> Cluster: ...
    @overload
    def status(self, app: str) -> Application: ...
    def status(self, app: str | None = None) -> Cluster | Application:
        """The cluster, or one application."""
        path = ("cluster",) if app is None else ("applications", app)
        return cast(Cluster | Application, self._call("GET", *path))

    def why(self, app: str) -> list[Waiting]:
        """Why it lacks executors that it wants."""
        return cast(list[Waiting], self._call("GET", "applications", app, "why")["waiting"])

    def tasks(self, app: str, *, state: str | None = None) -> Iterator[Task]:
        """Every attempt, or those in one state."""
        after = None
        while True:
            page = self._call("GET", "applications", app, "tasks", state=state, after=after)
            yield from page["tasks"]
            if (after := page["next"]) is None:
                return

    def logs(
        self,
        app: str,
        *,
        executor: int | None = None,
        task: int | str | None = None,
        item: str | None = None,
        stderr: bool = False,
    ) -> bytes:
        """What the application printed, or one of its executors, tasks (`INDEX` or `STEP:INDEX`) or items."""
        query = {"executor": executor, "task": task, "item": item, "stream": "stderr" if stderr else None}
        return self._through_election(lambda: self._api.exchange("GET", ("applications", app, "logs"), query))

    def update(
        self,
        app: str,
        *,
        time_limit: str | timedelta | None = None,
        priority: int | None = None,
        queue: str | None = None,
    ) -> Application:
        """Changes those of an unfinished application, as `hearth update` does."""
        body = _plain({"time_limit": time_limit, "priority": priority, "queue": queue})
        return cast(Application, self._call("POST", "applications", app, "update", body=body))

    def kill(self, app: str, *, executor: int | None = None) -> Application:
        """Kills the application, or just one executor, which is replaced."""
        path = () if executor is None else ("executors", str(executor))
        return cast(Application, self._call("POST", "applications", app, *path, "kill"))

    def _announce_waiting(self, app: str) -> None:
        """A task that waits for an application holds an executor, which that one may need."""
        if (executor := os.environ.get("HEARTH_EXECUTOR_ID", "")).isdecimal():
            self._call("PUT", "applications", app, "waiter", body={"executor": int(executor)})

    def _call(self, method: str, *path: str, **arguments: Any) -> Any:
        key = str(uuid.uuid4()) if method == "POST" else None
        return self._through_election(lambda: self._api.call(method, *path, key=key, **arguments))

    def _through_election(self, call: Callable[[], T]) -> T:
        """Where no master can be reached at all, or the only one is at a limit, the caller hears that at once."""
        deadline = time.monotonic() + self.patience
        while True:
            try:
                return call()
            except NoLeader:
                if not self._api.masters.may_be_several or time.monotonic() > deadline:
                    raise
                time.sleep(RETRY_SECONDS)


def _plain(value: object) -> object:
    """As JSON can hold it. An entry that is `None` counts as not given."""
    if isinstance(value, timedelta):
        return f"{math.ceil(value / timedelta(milliseconds=1))}ms"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_plain(item) for item in value]
    return value


def _strings(values: Iterable[StrPath]) -> list[str]:
    return [os.fspath(value) for value in values]


def _toml(**values: str | list[str] | None) -> str:
    """Strings and lists of them are written in TOML as in JSON, except that DEL must be escaped."""
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items() if value is not None)
    return "".join(lines).replace("\x7f", "\\u007f")
