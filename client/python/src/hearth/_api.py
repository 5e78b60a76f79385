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
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from hearth._masters import DEFAULT_PORT, Address, Masters
from hearth.errors import HearthError, Refused, Unavailable

T = TypeVar("T")
StrPath = str | os.PathLike[str]

RETRY_SECONDS = 0.5
TIMEOUT_SECONDS = 60.0
# Where there is another master to ask, one that is silent for this long is taken to be frozen.
FAILOVER_SECONDS = 15.0
TOKEN_ADVICE = "`hearth login` writes the file `token`, and the master has one in its HEARTH_HOME"


class Request(NamedTuple):
    method: str
    target: str
    body: str | None
    headers: dict[str, str]


class NoLeader(Unavailable):
    """A master answered, but could not serve the call, as while the masters elect a leader."""


class Api:
    """Each call goes to one master after another, until one answers. Threads can share it."""

    def __init__(self, url: str | None, token: str | None, ca_file: StrPath | None) -> None:
        self.masters = Masters(url or _running_master() or _master_of_login())
        is_secure = any(address.scheme == "https" for address in self.masters.in_order())
        self._tls = ssl.create_default_context(cafile=ca_file) if is_secure else None
        token = (_read_token() if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise HearthError(f"that is not a token: {TOKEN_ADVICE}")
        self._identity = {"Authorization": f"Bearer {token}"} | _login_name()

    @property
    def address(self) -> Address:
        """Of the master that last answered."""
        return self.masters.in_order()[0]

    def call(
        self,
        method: str,
        *path: str,
        body: object = None,
        key: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        **query: object,
    ) -> Any:
        """A POST with a `key` takes effect once, however often it is made."""
        answer = self.exchange(method, path, query, body, key, timeout)
        try:
            return json.loads(answer)
        except ValueError:
            raise HearthError(f"{self.address} is not a Hearth master") from None

    def exchange(
        self,
        method: str,
        path: tuple[str, ...],
        query: Mapping[str, object],
        body: object = None,
        key: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> bytes:
        headers = self._identity | {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        request = Request(method, _target(path, query), None if body is None else json.dumps(body), headers)
        addresses, failures = self.masters.in_order(), []
        for address in addresses:
            try:
                answer = self._ask(address, request, min(timeout, FAILOVER_SECONDS) if len(addresses) > 1 else timeout)
            except Unavailable as failure:
                self.masters.put_last(address)
                failures.append(failure)
            else:
                self._learn_masters(address)
                return answer
        raise max(failures, key=lambda failure: isinstance(failure, NoLeader))

    def open(self, method: str, *path: str, timeout: float, **query: object) -> http.client.HTTPConnection:
        """Sends a request whose answer is not wanted. The caller closes the connection."""
        address = self.address
        connection = self._connect(address, timeout)
        try:
            connection.request(method, _target(path, query), None, self._identity)
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise Unavailable(f"cannot reach the Hearth master at {address}: {error!r}") from None
        return connection

    def _learn_masters(self, address: Address) -> None:
        if self.masters.is_stale:
            with suppress(HearthError, ValueError, LookupError, TypeError):
                request = Request("GET", _target(("masters",), {}), None, self._identity)
                self.masters.learn(it["url"] for it in json.loads(self._ask(address, request, FAILOVER_SECONDS)))

    def _ask(self, address: Address, request: Request, timeout: float) -> bytes:
        try:
            with closing(self._connect(address, timeout)) as connection:
                connection.request(*request)
                response = connection.getresponse()
                answer = response.read()
        except ssl.SSLCertVerificationError as error:
            raise HearthError(f"cannot trust {address} ({error.verify_message}): pass its ca_file") from None
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"cannot reach the Hearth master at {address}: {error!r}") from None
        if response.status >= 300:
            raise _error(address, response.status, answer)
        return answer

    def _connect(self, address: Address, timeout: float) -> http.client.HTTPConnection:
        if address.scheme == "https":
            return http.client.HTTPSConnection(address.host, address.port, timeout=timeout, context=self._tls)
        return http.client.HTTPConnection(address.host, address.port, timeout=timeout)


def _error(address: Address, status: int, answer: bytes) -> HearthError:
    try:
        error = json.loads(answer)["error"]
        code, message = error["code"], error["message"]
    except (ValueError, LookupError, TypeError):
        code, message = "unknown", f"{address} answered with status {status}, and not as a Hearth master does"
    if status == 401:
        message = f"the master at {address} refused the token, which is wrong or revoked: {TOKEN_ADVICE}"
    # A proxy in front of the master answers 502 or 504 while the master restarts.
    return NoLeader(message) if status in (502, 503, 504) else Refused(code, message)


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
