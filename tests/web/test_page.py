"""The page, in headless Chromium."""

import subprocess
from collections.abc import Iterator

import pytest
from browser import chromium
from playwright.sync_api import Browser, Page, expect
from sandbox import PATIENCE_SECONDS, Sandbox

expect.set_options(timeout=PATIENCE_SECONDS * 1000)

# Each task waits until the test lets it go.
GATED_TASK = 'until [ -e "go-$HEARTH_ITEM" ]; do sleep 0.1; done; echo "done $HEARTH_ITEM"'


@pytest.fixture(scope="module")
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


def log_in(page: Page, hearth: Sandbox) -> None:
    page.goto(hearth.run("ui").strip())
    assert page.url == f"{hearth.web}/"


def test_watching_a_job_and_killing_an_executor(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "2")
    log_in(page, hearth)
    hearth.run("submit", "--detach", "--name", "gated", "--array", "1-4", "--", "sh", "-c", GATED_TASK)
    expect(page.locator(".worker")).to_contain_text("2 of 2 cores")
    page.get_by_role("link", name="gated").click()
    expect(page.locator("#finished-tasks")).to_have_text("0")
    page.evaluate("window.neverReloaded = true")

    (hearth.folder / "go-1").touch()
    expect(page.locator("#finished-tasks")).to_have_text("1")
    expect(page.locator(".stage")).to_contain_text("1 of 4")
    expect(page.locator(".stage b")).to_have_text("main")
    expect(page.locator(".timeline rect.no_pref")).to_have_count(3)

    page.locator("#executor-0").get_by_role("button", name="Kill").click()
    expect(page.locator("#executor-0")).to_contain_text("killed by hand")
    expect(page.locator("#executor-2 .state")).to_have_text("running")
    assert hearth.json("status", "gated")["executors"][0]["state"] == "killed"

    for item in (2, 3, 4):
        (hearth.folder / f"go-{item}").touch()
    expect(page.locator("#state")).to_have_text("finished")
    assert page.evaluate("window.neverReloaded")
    page.get_by_role("link", name="Logs").click()
    expect(page.locator(".log")).to_have_text("done 1 done 2 done 3 done 4")


def test_draining_and_killing_what_has_markup_for_a_name(page: Page, hearth: Sandbox) -> None:
    name = '<img src=x onerror="throw 1">/?#%'
    hearth.start_master()
    hearth.start_worker(name, "--cores", "1")
    log_in(page, hearth)
    hearth.run("submit", "--detach", "--service", "--name", name, "--", "sleep", "600")
    expect(page.locator(".applications a")).to_have_text(name)
    expect(page.locator(".worker h3")).to_have_text(name)
    expect(page.locator("main img")).to_have_count(0)

    page.get_by_role("button", name="Kill").click()
    expect(page.locator(".applications .state")).to_have_text("killed")
    page.get_by_role("button", name="Drain").click()
    expect(page.locator(".worker .state")).to_have_text("draining")
    page.get_by_role("button", name="Undrain").click()
    expect(page.locator(".worker .state")).to_have_count(0)


def test_it_says_when_the_master_is_gone_and_carries_on_after(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    log_in(page, hearth)
    hearth.master.kill()
    hearth.master.wait()
    expect(page.locator("#connection")).to_have_text("reconnecting")
    hearth.start_master()
    hearth.start_worker("late")
    expect(page.locator(".worker h3")).to_have_text("late")
    expect(page.locator("#connection")).to_have_text("live")


def test_the_theme_follows_the_system_until_it_is_switched(page: Page, hearth: Sandbox) -> None:
    light, dark = "rgb(247, 246, 243)", "rgb(19, 20, 23)"
    hearth.start_master()
    log_in(page, hearth)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.locator("#theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_logging_in_by_the_form_over_https(page: Page, hearth: Sandbox) -> None:
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *request.split()], cwd=hearth.folder, check=True, capture_output=True)
    hearth.start_master("--webui-cert", "cert.pem", "--webui-key", "key.pem")
    assert hearth.web.startswith("https://")

    page.goto(f"{hearth.web}/queues")
    page.get_by_label("Token").fill("a guess")
    page.get_by_role("button", name="Log in").click()
    expect(page.locator(".problem")).to_contain_text("wrong")
    page.get_by_label("Token").fill(hearth.token)
    page.get_by_role("button", name="Log in").click()
    expect(page.locator("main")).to_contain_text("No worker has joined")
    assert [(cookie["secure"], cookie["httpOnly"]) for cookie in page.context.cookies()] == [(True, True)]
