"""A Dask cluster whose scheduler runs in this process, and whose workers are Hearth executors."""

import asyncio
import atexit
import logging
import math
import sys
import time
from collections.abc import Collection, Coroutine, Generator, Mapping, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any, cast

from distributed import Adaptive, Scheduler, Security, Status
from distributed.comm.addressing import unparse_host_port
from distributed.core import rpc
from distributed.deploy.cluster import Cluster
from distributed.utils import NoOpAwaitable, get_ip, silence_logging_cmgr

from hearth._dask_worker import WorkerShape, parse_size, worker_name
from hearth._giving_back import Activity, GivingBack, Keep, checked_keep
from hearth._service import Service
from hearth.client import Client
from hearth.errors import HearthError
from hearth.views import Application, Executor, has_ended

__all__ = ["HearthCluster"]

logger = logging.getLogger("hearth")

EVACUATION_RETRY_SECONDS = 1.0
# How long workers have to exit by themselves once the scheduler has closed.
EXIT_SECONDS = 3.0
EXIT_POLL_SECONDS = 0.02
MAX_PAUSE_SECONDS = 7 * 24 * 3600


class _Adaptive(Adaptive):
    async def scale_down(self, workers: Collection[str]) -> None:  # type: ignore[override]
        # Dask would close the workers before it tells the cluster, and Hearth would replace them meanwhile.
        await cast(HearthCluster, self.cluster).scale_down(workers)


class HearthCluster(Cluster):
    """Pass it to `distributed.Client`, and size it with `scale` or `adapt`. docs/dask.md lists the arguments."""

    def __init__(
        self,
        master: str | Client | None = None,
        *,
        n_workers: int = 0,
        keep_workers: Keep = 0,
        cores: int = 1,
        memory: int | str = 0,
        resources: Mapping[str, int] | None = None,
        name: str = "dask",
        queue: str | None = None,
        python: str = sys.executable,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        worker_args: Sequence[str] = (),
        host: str | None = None,
        security: Security | bool = True,
        scheduler_options: Mapping[str, Any] | None = None,
        max_pause: float = 600.0,
        silence_logs: int = logging.WARNING,
        asynchronous: bool = False,
    ) -> None:
        self._client = master if isinstance(master, Client) else Client(master)
        self._shape = WorkerShape(cores, parse_size(memory), resources or {}, python, worker_args, env or {}, cwd)
        self._description = {"name": name, "queue": queue}
        if not 0 <= max_pause <= MAX_PAUSE_SECONDS:
            raise ValueError(f"max_pause must be 0 to {MAX_PAUSE_SECONDS} seconds, not {max_pause!r}")
        self._max_pause = max_pause
        if isinstance(security, bool):
            security = Security.temporary() if security else Security()
        self.security: Security = security
        self._scheduler_options = {
            "host": host,
            "port": 0,
            "protocol": "tls" if security.require_encryption else "tcp",
            "dashboard": find_spec("bokeh") is not None,
            **(scheduler_options or {}),
        }
        self._target = _checked_count(n_workers)
        self._kept_by_user = checked_keep(keep_workers)
        # By worker name, those that Hearth has granted and that are meant to stay.
        self._executors: dict[str, int] = {}
        self._leaving: set[int] = set()
        self._resizing = asyncio.Lock()
        self._closing = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._service: Service | None = None
        self._giving_back: GivingBack | None = None
        self._failure: HearthError | None = None
        self._silence = ExitStack()
        self._silence.enter_context(silence_logging_cmgr(silence_logs))
        self.scheduler: Scheduler | None = None
        super().__init__(asynchronous=asynchronous)
        self._owns_loop = not self.called_from_running_loop
        if self._owns_loop:
            self._loop_runner.start()
            try:
                self.sync(self._start)
            except BaseException:
                self._loop_runner.stop()
                raise
            atexit.register(self.close)

    @property
    def app_id(self) -> str:
        """The id under which `hearth status` shows it, also once it has closed."""
        return (self._service or self._running()[1]).id

    def scale(self, n: int = 0, memory: int | str | None = None, cores: int | None = None) -> Any:
        """Asks for `n` workers, or for as many as have this much memory and cores, and returns at once.

        Those that go hand their data to those that stay.
        """
        self._running()
        self._target = _checked_count(max([n, *map(math.ceil, self._in_workers(cores, memory))]))
        self._loop_runner.loop.add_callback(self._resize)
        return NoOpAwaitable() if self.asynchronous else None

    def adapt(
        self,
        Adaptive: type[Adaptive] = _Adaptive,
        minimum: float = 0,
        maximum: float = math.inf,
        minimum_cores: int | None = None,
        maximum_cores: int | None = None,
        minimum_memory: int | str | None = None,
        maximum_memory: int | str | None = None,
        **kwargs: Any,
    ) -> Adaptive:
        """Follows the load, within all of these bounds. The other arguments are `distributed.Adaptive`'s."""
        minimum = max([minimum, *map(math.ceil, self._in_workers(minimum_cores, minimum_memory))])
        maximum = min([maximum, *map(math.floor, self._in_workers(maximum_cores, maximum_memory))])
        return super().adapt(Adaptive, minimum=minimum, maximum=maximum, **kwargs)

    def _in_workers(self, cores: int | None, memory: int | str | None) -> list[float]:
        """Each amount that is given, as a number of workers."""
        counts = [] if cores is None else [cores / self._shape.cores]
        if memory is None:
            return counts
        if not self._shape.memory:
            raise ValueError("to scale by memory, give HearthCluster the `memory` of each worker")
        return [*counts, parse_size(memory) / self._shape.memory]

    async def scale_down(self, workers: Collection[str]) -> None:
        """Gives back these members of `plan`, except for any whose data has nowhere to go."""
        async with self._resizing:
            self._target = max(0, self._target - len(workers))
            self._demand()
            kept = await self._retire(workers)
            self._target += len(kept)
            self._release(set(workers) - kept)

    @property
    def plan(self) -> set[str]:
        """The workers' names, with a stand-in for each that Hearth has yet to grant."""
        granted = set(self._executors)
        return granted | {f"pending-{number}" for number in range(self._target - len(granted))}

    @property
    def requested(self) -> set[str]:
        return self.plan

    def close(self, timeout: float | None = None) -> Any:
        """Ends the application and stops the scheduler."""
        atexit.unregister(self.close)
        closing = super().close(timeout)
        if not self.asynchronous:
            self._loop_runner.stop()
        return closing

    def __await__(self) -> Generator[Any, None, "HearthCluster"]:
        if self.status == Status.created:
            yield from self._start().__await__()
        return self

    async def _start(self) -> None:
        self.status = Status.starting
        try:
            await self._start_scheduler()
            await self._register()
        except BaseException:
            await self._close()
            raise
        self._demand()
        scheduler, service = self._running()
        activity = Activity(service.report)
        self._giving_back = GivingBack(scheduler, self._kept_by_user, activity, self._executors.values, self._give_back)
        self._spawn(self._giving_back.run())

    async def _start_scheduler(self) -> None:
        options = dict(self._scheduler_options)
        if not options["host"] and not options.get("interface"):
            options["host"] = unparse_host_port(get_ip(self._client._api.address.host, self._client._api.address.port))
        # Dask's default is every interface, and it takes no IPv6 address here.
        host = options["host"] if options["host"] and ":" not in options["host"] else "127.0.0.1"
        options.setdefault("dashboard_address", f"{host}:0")
        self.scheduler = await Scheduler(security=self.security, **options)
        self.scheduler_comm = rpc(self.scheduler.address, connection_args=self.security.get_connection_args("client"))
        await super()._start()

    async def _register(self) -> None:
        assert self.scheduler
        loop = self._loop_runner.loop
        # Dask garbles the link where its scheduler has an IPv6 address.
        link = (
            self.dashboard_link if self._scheduler_options["dashboard"] and "[" not in self.scheduler.address else None
        )
        self._service = await asyncio.to_thread(
            Service,
            self._client,
            {**self._description, "link": link},
            self._shape.profile(self.scheduler.contact_address or self.scheduler.address, self.security),
            on_change=lambda application: loop.add_callback(self._changed, application),
            on_abort=lambda error: loop.add_callback(self._abort, error),
            has_executors=lambda: bool(self.scheduler and self.scheduler.workers),
            max_pause=self._max_pause,
        )

    async def _close(self) -> None:
        async with self._closing:
            if self.status == Status.closed:
                return
            self.status = Status.closing
            for task in self._tasks:
                task.cancel()
            if self.scheduler:
                await self._let_nannies_register(self.scheduler)
                joined = {str(worker.name) for worker in self.scheduler.workers.values()}
                await self.scheduler.close()
                await self._let_exit(joined)
            if self._service:
                error = str(self._failure) if self._failure else None
                if self._owns_loop:
                    # No thread can be started once the interpreter is exiting.
                    self._service.end(error)
                else:
                    await asyncio.to_thread(self._service.end, error)
            await super()._close()
            self._silence.close()

    async def _let_nannies_register(self, scheduler: Scheduler) -> None:
        """A nanny ends its registration just after its worker has joined, and crashes if the scheduler has closed."""
        deadline = time.monotonic() + EXIT_SECONDS
        while time.monotonic() < deadline:
            if scheduler._starting_nannies.isdisjoint(worker.nanny for worker in scheduler.workers.values()):
                return
            await asyncio.sleep(EXIT_POLL_SECONDS)

    async def _let_exit(self, names: set[str]) -> None:
        """A worker that gets TERM while it is closing can hang, and hold its cores until KILL."""
        deadline = time.monotonic() + EXIT_SECONDS
        while not names.isdisjoint(self._executors) and not self._failure and time.monotonic() < deadline:
            await asyncio.sleep(EXIT_POLL_SECONDS)

    async def _abort(self, error: HearthError) -> None:
        """Closing the scheduler fails the computations, which would otherwise wait for ever."""
        logger.error("Closing the Dask cluster: %s", error)
        self._failure = error
        await self._close()

    def _running(self) -> tuple[Scheduler, Service]:
        if self._failure:
            raise self._failure
        if not (self.scheduler and self._service and self.status == Status.running):
            raise HearthError(f"the cluster is not running: it is {self.status.name}")
        return self.scheduler, self._service

    def _changed(self, application: Application) -> None:
        for executor in application["executors"]:
            self._executor_changed(executor)
        if self._giving_back:
            self._giving_back.follow(application["give_back"])

    def _executor_changed(self, executor: Executor) -> None:
        number, name = executor["id"], worker_name(executor["id"])
        if has_ended(executor):
            self._executors.pop(name, None)
        if self.status != Status.running:
            return
        if has_ended(executor):
            self._leaving.discard(number)
            if executor["state"] == "failed":
                logger.warning("Dask worker %s failed on %s: %s", name, executor["node"], executor["cause"])
            elif executor["state"] == "exited":
                # Hearth takes exit 0 for "done" until it next hears the total.
                self._demand()
        elif number in self._leaving:
            pass
        elif executor["kill_reason"]:
            self._executors.pop(name, None)
            self._leaving.add(number)
            self._spawn(self._evacuate(number))
        else:
            self._executors[name] = number
            # A grant can cross a lowered total on the wire.
            if len(self._executors) > self._target:
                self._spawn(self._shed_surplus())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _resize(self) -> None:
        if self.status == Status.running:
            self._demand()
            self._spawn(self._shed_surplus())

    async def _shed_surplus(self) -> None:
        async with self._resizing:
            surplus = len(self._executors) - self._target
            if surplus <= 0:
                return
            # Those that have not joined go first, then the idle, then those with the least data.
            cost = {w.name: (1, len(w.processing), w.nbytes) for w in self._running()[0].workers.values()}
            names = sorted(self._executors, key=lambda name: cost.get(name, (0, 0, 0)))[:surplus]
            await self._retire(names)
            self._release(names)

    async def _evacuate(self, executor: int) -> None:
        """Moves the data off a worker that is drained or preempted, if need be once its replacement has joined."""
        while await self._retire([worker_name(executor)]):
            await asyncio.sleep(EVACUATION_RETRY_SECONDS)
        self._demand(release=[executor])

    async def _give_back(self, executor: int) -> bool:
        """The target stays, so the worker is replaced when there is room. Returns whether its data found a place."""
        name = worker_name(executor)
        joined = {name}.intersection(self._running()[0].aliases)
        if await self._retire([name]):
            return False
        await self._let_exit(joined)
        self._release([name])
        return True

    async def _retire(self, names: Collection[str]) -> set[str]:
        """Returns those that stay, because no other worker could take their data."""
        scheduler = self._running()[0]
        await scheduler.retire_workers(names=list(names), close_workers=True)
        return {str(worker.name) for worker in scheduler.workers.values()}.intersection(names)

    def _release(self, names: Collection[str]) -> None:
        released = [self._executors.pop(name) for name in names if name in self._executors]
        self._leaving.update(released)
        self._demand(release=released)

    def _demand(self, release: Collection[int] = ()) -> None:
        self._running()[1].demand(self._target, release)


def _checked_count(workers: int) -> int:
    if not isinstance(workers, int) or not 0 <= workers < 2**31:
        raise ValueError(f"the number of workers must be a whole number from 0 up, not {workers!r}")
    return workers
