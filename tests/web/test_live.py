"""How a page keeps itself current, and what it does when it cannot."""

import signal

import pytest
from playwright.sync_api import Page, expect
from sandbox import Sandbox
from visitor import await_refreshes, log_in

# The page promises a few seconds. The rest is for a busy machine.
NOTICE_MS = 15_000


def start_three_waiting(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    for name in ("first", "second", "third"):
        hearth.run("submit", "--detach", "--name", name, "--", "true")
    log_in(page, hearth)


def states(hearth: Sandbox) -> list[str]:
    return [application["state"] for application in hearth.json("status")["applications"]]


def test_the_button_under_the_pointer_stays_there_when_a_row_above_ends(page: Page, hearth: Sandbox) -> None:
    start_three_waiting(page, hearth)
    rows = page.locator("#unfinished tbody tr")
    rows.filter(has_text="second").get_by_role("button").hover()
    hearth.run("kill", "first")
    expect(page.locator("#figures")).to_contain_text("2 waiting")
    expect(rows.first).to_have_attribute("inert", "")
    page.mouse.down()
    page.mouse.up()
    expect(rows.locator(".name")).to_have_text(["third"])
    assert states(hearth) == ["killed", "killed", "waiting"]


def test_the_focus_and_what_is_typed_outlast_a_refresh(page: Page, hearth: Sandbox) -> None:
    start_three_waiting(page, hearth)
    rows = page.locator("#unfinished tbody tr")
    rows.filter(has_text="second").get_by_role("button").focus()
    hearth.run("kill", "first")
    expect(rows).to_have_count(2)
    page.keyboard.press("Enter")
    expect(rows.locator(".name")).to_have_text(["third"])
    assert states(hearth) == ["killed", "killed", "waiting"]

    page.goto(f"{hearth.web}/applications")
    page.get_by_label("Name").fill("thi")
    await_refreshes(page, 1)
    page.keyboard.type("rd")
    expect(page.get_by_label("Name")).to_have_value("third")


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_scrolled_page_says_when_the_master_is_gone_and_carries_on_after(
    page: Page, hearth: Sandbox, fate: str
) -> None:
    page.set_viewport_size({"width": 800, "height": 300})
    start_three_waiting(page, hearth)
    page.evaluate("scrollTo(0, 10000)")
    expect(page.locator("#connection")).not_to_be_in_viewport()
    expect(page.get_by_role("alert")).to_be_hidden()

    hearth.master.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("The master does not answer", timeout=NOTICE_MS)
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.locator("#connection")).to_have_text("reconnecting")

    if fate == "killed":
        hearth.master.wait()
        hearth.start_master()
    else:
        hearth.master.send_signal(signal.SIGCONT)
    hearth.start_worker("late")
    expect(page.locator(".worker h3")).to_have_text("late")
    expect(page.locator("#connection")).to_have_text("live")
    expect(page.get_by_role("alert")).to_be_hidden()
