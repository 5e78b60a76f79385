"""What can go wrong. Each message gives the cause and, where there is one, the fix."""

from hearth.views import Application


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
    """The application failed, was killed or timed out."""

    def __init__(self, application: Application) -> None:
        super().__init__(application)
        self.application = application

    def __str__(self) -> str:
        return f"{self.application['id']} is over: {self.application['error'] or self.application['state']}"
