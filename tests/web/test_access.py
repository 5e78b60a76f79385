"""Logging in, and what each user is shown and offered."""

import subprocess

from playwright.sync_api import Page, expect
from sandbox import Sandbox, wait_until
from visitor import log_in


def test_logging_in_by_the_form_over_https(page: Page, hearth: Sandbox) -> None:
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *request.split()], cwd=hearth.folder, check=True, capture_output=True)
    hearth.start_master("--webui-cert", "cert.pem", "--webui-key", "key.pem")
    assert hearth.web.startswith("https://")

    page.goto(f"{hearth.web}/applications?state=failed&name=a%26b")
    page.get_by_label("Token").fill("a guess")
    page.get_by_role("button", name="Log in").click()
    expect(page.locator(".problem")).to_contain_text("wrong")
    page.get_by_label("Token").fill(hearth.token)
    page.get_by_role("button", name="Log in").click()
    expect(page.locator("main")).to_contain_text("There are no such failed applications")
    assert page.url == f"{hearth.web}/applications?state=failed&name=a%26b"
    assert [(cookie["secure"], cookie["httpOnly"]) for cookie in page.context.cookies()] == [(True, True)]


def test_logging_in_leads_to_no_other_site(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    for elsewhere in ("//example.invalid", "/\\example.invalid", "/\t/example.invalid", "https://example.invalid", ""):
        query = {"token": hearth.token, "next": elsewhere}
        assert page.request.get(f"{hearth.web}/login", params=query, max_redirects=0).headers["location"] == "/"


def test_each_user_is_offered_and_shown_only_what_is_theirs(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "2")
    loader, analyst = hearth.add_user("loader"), hearth.add_user("analyst")
    viewer = hearth.add_user("guest", "--role", "viewer")
    job = "name = 'load'\n[steps.a]\neach = ['private-item']\nrun = 'sleep 600 # private-command'"
    hearth.call("/api/v1/applications", {"kind": "tasks", "job": job}, user="loader")
    wait_until(lambda: hearth.json("status", "load")["tasks"]["running"])
    analyst.run("submit", "--detach", "--service", "--name", "study", "--executor-cores", "64", "--", "true")

    for user, killable, may_drain in [(hearth, ["load", "study"], 1), (analyst, ["study"], 0), (viewer, [], 0)]:
        log_in(page, user)
        expect(page.locator(".worker")).to_contain_text("1 of 2 cores")
        expect(page.locator(".applications tr:has(button) .name")).to_have_text(killable)
        expect(page.get_by_role("button", name="Drain")).to_have_count(may_drain)

    log_in(page, loader, "/applications/load")
    expect(page.locator("#commands")).to_contain_text("private-command")
    log_in(page, analyst, "/applications/load")
    expect(page.locator("#withheld")).to_contain_text("its owner loader")
    expect(page.locator("main button, main [href*=logs], main [href*=tasks]")).to_have_count(0)
    for path in ("/applications/load", "/workers/n0", "/applications?user=loader", "/usage?by=application"):
        page.goto(hearth.web + path)
        assert "load" in page.locator("main").inner_text() and "private" not in page.content()
    page.goto(f"{hearth.web}/applications?name=private")
    expect(page.locator("main")).to_contain_text("There are no such applications")
    for path in ("tasks?item_contains=p", "logs", "logs?executor=0"):
        assert page.goto(f"{hearth.web}/applications/load/{path}").status == 403
