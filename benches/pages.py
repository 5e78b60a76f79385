"""How long the web pages take to open in Chromium when they are large. See docs/performance.md.

Usage: `python3 -m benches.pages HEARTH LIGHT_WORKERS`, with the paths of the two programs.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from urllib.request import ProxyHandler, Request, build_opener

from benches.cluster import Hearth, fresh_hearth, resident_mib
from playwright.sync_api import Page
from tests.web.browser import chromium

ROUNDS = 7
READERS = 4
AFTER_PAINT = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def open_seconds(page: Page, url: str) -> float:
    start = time.perf_counter()
    response = page.goto(url)
    page.evaluate(AFTER_PAINT)
    taken = time.perf_counter() - start
    if not response or not response.ok:
        raise RuntimeError(f"{url} did not open")
    page.goto("about:blank")
    return taken


@contextmanager
def constant_reading(hearth: Hearth, urls: list[str]) -> Iterator[None]:
    headers = {"Authorization": f"Bearer {(hearth.home / 'token').read_text().strip()}"}
    stop = Event()

    def read() -> None:
        while not stop.is_set():
            for url in urls:
                with build_opener(ProxyHandler({})).open(Request(url, headers=headers)) as response:
                    response.read()

    with ThreadPoolExecutor(READERS) as pool:
        readers = [pool.submit(read) for _ in range(READERS)]
        try:
            yield
        finally:
            stop.set()
        for reader in readers:
            reader.result()


def one_task_ms(hearth: Hearth) -> float:
    return 1000 * statistics.median(hearth.seconds("submit", "--", "nothing") for _ in range(51))


def main(binary: Path, light_workers: Path) -> None:
    with fresh_hearth(binary) as hearth:
        hearth.start_light(light_workers, 1000)
        hearth.seconds("submit", "--name", "large", "--array", "1-100000", "--max-executors", "48", "--", "nothing")
        hearth.seconds("submit", "--detach", "--service", "--executors", "900", "--", "nothing")
        web = hearth.json("status")["web"]
        urls = [web + path for path in ("/", "/applications/large", "/applications/large/tasks")]
        with chromium() as browser:
            page = browser.new_page()
            page.goto(hearth.output("ui").decode().strip())
            for url in urls:
                median = statistics.median(open_seconds(page, url) for _ in range(ROUNDS))
                print(f"{url.removeprefix(web)}: {median:.2f} s")

        print(f"one task, with nobody reading: {one_task_ms(hearth):.1f} ms")
        with constant_reading(hearth, urls):
            print(f"one task, while {READERS} readers fetch those pages with no pause: {one_task_ms(hearth):.1f} ms")
        alive = sum(worker["state"] == "alive" for worker in hearth.json("status")["workers"])
        print(f"workers lost: {1000 - alive}; master's peak: {resident_mib(hearth.daemons[0].pid, 'VmHWM'):.0f} MiB")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
