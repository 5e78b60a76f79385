"""Finding the master, and single calls to its HTTP API."""

import fcntl
import getpass
import http.client
import json
import os
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from hearth.errors import HearthError, Refused, Unavailable

T = TypeVar("T")
StrPath = str | os.PathLike[str]

DEFAULT_PORT = 8080
RETRY_SECONDS = 0.5
TIMEOUT_SECONDS = 60.0
TOKEN_ADVICE = "`hearth login` writes the file `token`, and the master has one in its HEARTH_HOME"


class Api:
    """Holds no connection, so threads can share it."""

    def __init__(self, url: str | None, token: str | None, ca_file: StrPath | None) -> None:
        url = url or _running_master() or _master_of_login()
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise HearthError(f"{url} is not the address of a master's page: write http://HOST:{DEFAULT_PORT}")
        self.host = parts.hostname
        self.port = parts.port or DEFAULT_PORT
        self.url = f"{parts.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"
        self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        token = (_read_token() if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise HearthError(f"that is not a token: {TOKEN_ADVICE}")
        self._identity = {"Authorization": f"Bearer {token}"} | _login_name()

    def call(
        self, method: str, *path: str, body: object = None, timeout: float = TIMEOUT_SECONDS, **query: object
    ) -> Any:
        answer = self.exchange(method, path, query, body, timeout)
        try:
            return json.loads(answer)
        except ValueError:
            raise HearthError(f"{self.url} is not a Hearth master") from None

    def exchange(
        self,
        method: str,
        path: tuple[str, ...],
        query: Mapping[str, object],
        body: object = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> bytes:
        target = _target(path, query)
        headers = self._identity | {"Content-Type": "application/json"}
        try:
            with closing(self._connect(timeout)) as connection:
                connection.request(method, target, None if body is None else json.dumps(body), headers)
                response = connection.getresponse()
                answer = response.read()
        except ssl.SSLCertVerificationError as error:
            raise HearthError(f"cannot trust {self.url} ({error.verify_message}): pass its ca_file") from None
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"cannot reach the Hearth master at {self.url}: {error!r}") from None
        if response.status >= 300:
            raise self._error(response.status, answer)
        return answer

    def open(self, method: str, *path: str, timeout: float, **query: object) -> http.client.HTTPConnection:
        """Sends a request whose answer is not wanted. The caller closes the connection."""
        connection = self._connect(timeout)
        try:
            connection.request(method, _target(path, query), None, self._identity)
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise Unavailable(f"cannot reach the Hearth master at {self.url}: {error!r}") from None
        return connection

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        if self._tls:
            return http.client.HTTPSConnection(self.host, self.port, timeout=timeout, context=self._tls)
        return http.client.HTTPConnection(self.host, self.port, timeout=timeout)

    def _error(self, status: int, answer: bytes) -> HearthError:
        try:
            error = json.loads(answer)["error"]
            code, message = error["code"], error["message"]
        except (ValueError, LookupError, TypeError):
            code, message = "unknown", f"{self.url} answered with status {status}, and not as a Hearth master does"
        if status == 401:
            message = f"the master at {self.url} refused the token, which is wrong or revoked: {TOKEN_ADVICE}"
        # A proxy in front of the master answers 502 or 504 while the master restarts.
        return Unavailable(message) if status in (502, 503, 504) else Refused(code, message)


def _target(path: tuple[str, ...], query: Mapping[str, object]) -> str:
    """Each part of `path` stays one segment, whatever it holds. Parameters that are `None` are left out."""
    target = "/api/v1/" + "/".join(quote(part, safe="") for part in path)
    parameters = {name: value for name, value in query.items() if value is not None}
    return f"{target}?{urlencode(parameters)}" if parameters else target


def persist(
    call: Callable[[], T],
    patience: float,
    pause: Callable[[float], object] = time.sleep,
    is_stuck: Callable[[], bool] = lambda: True,
) -> T:
    """Repeats `call` while the master is away: until `is_stuck` has held for `patience` seconds, or `pause` is true."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return call()
        except Unavailable:
            if not is_stuck():
                deadline = time.monotonic() + patience
            if time.monotonic() > deadline or pause(RETRY_SECONDS):
                raise


def _home() -> Path:
    return Path(os.environ.get("HEARTH_HOME") or Path.home() / ".hearth")


def _read_token() -> str:
    file = _home() / "token"
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise HearthError(f"cannot read {file} ({error.strerror}): {TOKEN_ADVICE}") from None


def _login_name() -> dict[str, str]:
    """The header by which those who share the secret's token still have their own names. A login's token ignores it."""
    with suppress(KeyError, OSError):
        if re.fullmatch(r"\w[\w.@-]{0,63}", name := getpass.getuser(), re.ASCII):
            return {"Hearth-User": name}
    return {}


def _running_master() -> str | None:
    """A master holds a lock on its announcement for as long as it runs."""
    try:
        with (_home() / "run" / "master.json").open() as announcement:
            try:
                fcntl.flock(announcement, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                if web := json.load(announcement)["web"]:
                    return str(web)
    except FileNotFoundError:
        pass
    return None


def _master_of_login() -> str:
    with suppress(FileNotFoundError):
        if web := json.loads((_home() / "login").read_bytes())["web"]:
            return str(web)
    raise Unavailable(
        f"no master is running from {_home()}: start one, run `hearth login`, or pass its address, "
        f"http://HOST:{DEFAULT_PORT}"
    )
