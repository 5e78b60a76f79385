"""The addresses of the masters' pages. Any master answers any call."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from hearth.errors import HearthError

DEFAULT_PORT = 8080
LEARNING_SECONDS = 30.0


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int

    @staticmethod
    def parse(text: str, scheme: str = "http") -> "Address":
        mistake = HearthError(f"{text} is not the address of a master's page: write http://HOST:{DEFAULT_PORT}")
        try:
            parts = urlsplit(text if "://" in text else f"{scheme}://{text}")
            port = parts.port or DEFAULT_PORT
        except ValueError:
            raise mistake from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise mistake
        return Address(parts.scheme, parts.hostname, port)

    def __str__(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class Masters:
    """Threads can share it."""

    def __init__(self, urls: str) -> None:
        """`urls` is a list with commas. Those with no scheme have that of the first."""
        first, *others = (url.strip() for url in urls.split(","))
        self._given = [Address.parse(first)]
        self._given += [Address.parse(url, self._given[0].scheme) for url in others]
        self._known = list(self._given)
        self._learnt_at: float | None = None
        self._lock = threading.Lock()

    def in_order(self) -> list[Address]:
        """The one that last answered comes first."""
        return self._known

    def put_last(self, failed: Address) -> None:
        with self._lock:
            self._known = sorted(self._known, key=lambda address: address == failed)

    @property
    def may_be_several(self) -> bool:
        return len(self._known) > 1 or self._learnt_at is None

    @property
    def is_stale(self) -> bool:
        return self._learnt_at is None or time.monotonic() - self._learnt_at > LEARNING_SECONDS

    def learn(self, urls: Iterable[str | None]) -> None:
        """Takes each master's own address. The token goes to no other scheme than the user chose."""
        urls = list(urls)
        # A single master may be behind a tunnel or a proxy, and know nothing of that.
        learnt = [Address.parse(url) for url in urls if url and len(urls) > 1]
        current = self._given + [address for address in learnt if address.scheme == self._given[0].scheme]
        with self._lock:
            self._known = list(dict.fromkeys([address for address in self._known if address in current] + current))
            self._learnt_at = time.monotonic()
