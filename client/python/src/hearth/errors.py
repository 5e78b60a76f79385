"""What can go wrong. Each message gives the cause and, where there is one, the fix."""

from hearth.views import Application, Task


class HearthError(Exception):
    """The base of this package's errors."""


class Unavailable(HearthError):
    """The master is unreachable or busy, so the same call may work later."""


class Refused(HearthError):
    """The master will not do it. `code` is the API's, such as `invalid`, `unauthorized` or `not_found`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class ApplicationFailed(HearthError):
    """The application failed, was killed or timed out. `task` is the first task that failed, if any did."""

    def __init__(self, application: Application, task: Task | None = None) -> None:
        super().__init__(application, task)
        self.application = application
        self.task = task

    def __str__(self) -> str:
        lines = [f"{self.application['id']} is over: {self.application['error'] or self.application['state']}"]
        if task := self.task:
            lines += [f"task {task['step']}:{task['index']} on {task['node']}: {task['error']}", task["stderr_tail"]]
        return "\n".join(lines).rstrip()
