"""A service whose client is this process."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from hearth._api import persist
from hearth._hold import Hold
from hearth.client import Client
from hearth.errors import ApplicationFailed, HearthError
from hearth.views import Application, is_over

logger = logging.getLogger("hearth")

# The longest that the user goes without hearing why executors are missing.
POLL_WAIT = "2s"
# Well inside the lease, so that a call which a dead connection swallowed is repeated in time.
CALL_SECONDS = 10.0
# How long `end` waits for a master that is away. After that the lease ends the application.
FAREWELL_SECONDS = 10.0


class Service:
    """One thread follows its events, which also renews its lease, and another sends its latest demand.

    Both outlast a restart of the master and a busy event loop. The callbacks run on these threads.
    """

    def __init__(
        self,
        client: Client,
        description: Mapping[str, object],
        profile: Mapping[str, object],
        on_change: Callable[[Application], None],
        on_abort: Callable[[HearthError], None],
        has_executors: Callable[[], bool],
        max_pause: float,
    ) -> None:
        self._client = client
        self._profile = profile
        self._on_change = on_change
        self._on_abort = on_abort
        self._closed = threading.Event()
        self._changed = threading.Condition()
        self._total = 0
        self._activity: dict[str, object] = {}
        self._releases_due: set[int] = set()
        self._demand_is_due = False
        body = {**description, "kind": "service", "detached": False, "profiles": [{**profile, "total": 0}]}
        self.id: str = client._call("POST", "applications", body=body)["id"]
        client._announce_waiting(self.id)
        self._has_executors = has_executors
        Hold(client._api, self.id, max_pause, self._closed)
        for loop in (self._follow_events, self._send_demands):
            threading.Thread(target=self._run, args=(loop,), name=f"hearth{loop.__name__}", daemon=True).start()

    def demand(self, total: int, release: Iterable[int] = ()) -> None:
        """Returns at once. The new total and the releases take effect together."""
        with self._changed:
            self._total = total
            self._releases_due.update(release)
            self._demand_is_due = True
            self._changed.notify()

    def report(self, keeps: int | None, idle: list[int]) -> None:
        """Returns at once. `keeps=None` is all."""
        with self._changed:
            self._activity = {"keeps": keeps, "idle": idle}
            self._demand_is_due = True
            self._changed.notify()

    def end(self, error: str | None) -> None:
        self._close()
        outcome = {"state": "finished"} if error is None else {"state": "failed", "error": error}
        try:
            persist(lambda: self._call("POST", "end", body=outcome), FAREWELL_SECONDS)
        except HearthError as failure:
            logger.warning("Hearth was not told that %s has ended: %s", self.id, failure)

    def _close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify()

    def _call(self, method: str, route: str, **arguments: Any) -> Any:
        return self._client._api.call(method, "applications", self.id, route, timeout=CALL_SECONDS, **arguments)

    def _call_patiently(self, method: str, route: str, **arguments: Any) -> Any:
        call = partial(self._call, method, route, **arguments)
        return persist(call, self._client.patience, self._closed.wait, self._needs_master)

    def _needs_master(self) -> bool:
        return self._total > 0 and not self._has_executors()

    def _run(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except HearthError as error:
            if not self._closed.is_set():
                self._close()
                self._on_abort(error)

    def _send_demands(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._demand_is_due or self._closed.is_set())
                if self._closed.is_set():
                    return
                profile = {**self._profile, **self._activity, "total": self._total}
                body = {"profiles": [profile], "release": sorted(self._releases_due)}
                self._releases_due.clear()
                self._demand_is_due = False
            self._call_patiently("PUT", "demand", body=body)

    def _follow_events(self) -> None:
        revision, last_warning = 0, ""
        while True:
            application: Application = self._call_patiently(
                "GET", "events", after=revision, wait=POLL_WAIT, renew="true"
            )
            if self._closed.is_set():
                return
            if is_over(application):
                raise ApplicationFailed(application)
            revision = application["revision"]
            self._on_change(application)
            warning = self._obstacle() if application["held_executors"] < self._total else ""
            if warning and warning != last_warning:
                logger.warning("Hearth cannot place an executor: %s %s", self.id, warning)
            last_warning = warning

    def _obstacle(self) -> str:
        hopeless = (entry for entry in self._call_patiently("GET", "why")["waiting"] if entry["hopeless"])
        return "; ".join(part for entry in hopeless for part in (entry["message"], *entry["remedies"]))
