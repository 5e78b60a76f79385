from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from browser import chromium
from playwright.sync_api import Browser, Page, expect
from sandbox import PATIENCE_SECONDS, Sandbox

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture
def hearth(tmp_path: Path) -> Iterator[Sandbox]:
    with ExitStack() as stack:
        yield Sandbox(tmp_path, stack)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Says yes to every question, and fails on a script's error or a breach of the content security policy."""
    problems: list[str] = []
    # The certificate of the HTTPS test is self-signed.
    with browser.new_context(color_scheme="light", ignore_https_errors=True) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("console", lambda line: problems.append(line.text) if "Security Policy" in line.text else None)
        yield page
    assert not problems
