"""What the tests of the page have in common."""

from playwright.sync_api import Page
from sandbox import Sandbox

# Each task waits until the test lets it go.
GATED_TASK = 'until [ -e "go-$HEARTH_ITEM" ]; do sleep 0.1; done; echo "done $HEARTH_ITEM"'


def log_in(page: Page, hearth: Sandbox, path: str = "/") -> None:
    page.goto(hearth.run("ui").strip())
    assert page.url == f"{hearth.web}/"
    if path != "/":
        page.goto(hearth.web + path)


def await_refreshes(page: Page, count: int) -> None:
    """For showing that something stays as it is. The page asks again only once it has dealt with the last answer."""
    for _ in range(count + 1):
        page.wait_for_event("request", lambda request: request.url == page.url)
