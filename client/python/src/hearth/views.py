"""The API's answers, as the dictionaries that `--json` prints. Memory is in bytes and times are RFC 3339."""

from typing import TypedDict


class Executor(TypedDict):
    id: int
    profile: int
    node: str
    rack: str | None
    host: str
    state: str
    cores: int
    memory: int
    pid: int | None
    kill_reason: str | None
    exit_code: int | None
    cause: str | None


class TaskCounts(TypedDict):
    total: int
    running: int
    finished: int
    failed: int


class GiveBack(TypedDict):
    """Of these executors, keep at most so many."""

    executors: list[int]
    keep: int


class Application(TypedDict):
    id: str
    name: str
    user: str
    queue: str
    priority: int
    time_limit: float | None
    state: str
    error: str | None
    ended_by: str | None
    cores: int
    memory: int
    target_executors: int | None
    held_executors: int
    submitted: str
    started: str | None
    finished: str | None
    link: str | None
    tasks: TaskCounts
    executors: list[Executor]
    give_back: list[GiveBack]
    revision: int


class Worker(TypedDict):
    id: str
    node: str
    rack: str | None
    state: str
    cores: int
    cores_used: int
    memory: int
    memory_used: int


class Cluster(TypedDict):
    workers: list[Worker]
    applications: list[Application]


class Task(TypedDict):
    """One attempt."""

    step: str
    index: int
    item: str | None
    attempt: int
    state: str
    executor: int
    node: str
    locality: str
    exit_code: int | None
    started: str
    finished: str | None
    cpu_seconds: float | None
    peak_memory: int | None
    error: str | None
    stderr_tail: str


class Waiting(TypedDict):
    """Why executors are missing. `hopeless` means that only a change to the cluster or its limits can help."""

    hopeless: bool
    message: str
    remedies: list[str]


def is_over(application: Application) -> bool:
    return application["state"] in ("finished", "failed", "killed")


def has_ended(executor: Executor) -> bool:
    return executor["state"] not in ("launching", "running")
