"""Whether every view can be read: in both themes, in a narrow window, and with long names."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect
from sandbox import Sandbox, wait_until
from visitor import log_in

LONG = "a_very_long_name_that_differs_from_others_only_at_its_end_"
ITEMS = [f"/data/{'sequencing/' * 12}sample_{end}.fastq" for end in ("R1", "R2")]
VIEWS = [
    "/",
    "/applications",
    "/queues",
    "/usage?by=application",
    "/masters",
    f"/workers/{LONG}n1",
    "/applications/gone",
]
VIEWS += [f"/applications/{LONG}{app}{tab}" for app in "12" for tab in ("", "/tasks", "/logs?stream=stderr")]
VIEWS += ["/applications/waits"]

LOW_CONTRAST = Path(__file__).with_name("low_contrast.js").read_text()
UNREADABLE = Path(__file__).with_name("unreadable.js").read_text()


@pytest.fixture(scope="module")
def busy(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
    """Has an application in each state, and a drained worker."""
    with ExitStack() as stack:
        hearth = Sandbox(tmp_path_factory.mktemp("busy"), stack)
        hearth.start_master()
        hearth.start_worker(f"{LONG}n1", "--cores", "2", "--label", "disk=ssd", "--rack", "left")
        (hearth.folder / "items").write_text("\n".join(ITEMS))
        (hearth.folder / "job.toml").write_text("".join(f"[steps.{LONG}{end}]\nrun = 'sleep 600'\n" for end in "ab"))
        hearth.run("submit", "--name", "finishes", "--", "true")
        hearth.run("submit", "--name", f"{LONG}1", "--each-line", "items", "--", "cat", "{}", exits=1)
        hearth.run("submit", "--detach", "--name", f"{LONG}2", "job.toml")
        wait_until(lambda: hearth.json("status", f"{LONG}2")["tasks"]["running"] == 2)
        hearth.run("kill", f"{LONG}2", "--executor", str(hearth.json("status", f"{LONG}2")["executors"][0]["id"]))
        for name in ("waits", "is-killed"):
            hearth.run("submit", "--detach", "--name", name, "--task-cores", "64", "--", "true")
        hearth.run("kill", "is-killed")
        hearth.run("drain", f"{LONG}n1")
        yield hearth


def findings(page: Page, hearth: Sandbox, script: str) -> dict[str, list[str]]:
    """In each view, and on the page for logging in."""
    page.goto(hearth.web)
    found = {"login": page.evaluate(script)}
    log_in(page, hearth)
    for view in VIEWS:
        assert page.goto(hearth.web + view).ok == (view != "/applications/gone")
        found[view] = page.evaluate(script)
    return {view: faults for view, faults in found.items() if faults}


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_has_a_contrast_of_at_least_4_5(page: Page, busy: Sandbox, theme: str) -> None:
    page.emulate_media(color_scheme=theme)
    assert findings(page, busy, LOW_CONTRAST) == {}


@pytest.mark.parametrize("width", [400, 1280])
def test_no_text_is_cut_squeezed_or_out_of_sight(page: Page, busy: Sandbox, width: int) -> None:
    page.set_viewport_size({"width": width, "height": 800})
    assert findings(page, busy, UNREADABLE) == {}


def test_long_names_and_items_are_told_apart(page: Page, busy: Sandbox) -> None:
    log_in(page, busy, f"/applications/{LONG}1/tasks")
    expect(page.locator("td.item")).to_have_text(ITEMS)
    page.goto(f"{busy.web}/applications/{LONG}2")
    ends = page.locator(".stage .shortened > :last-child")
    expect(ends).to_have_text(["_its_end_a", "_its_end_b"])
    expect(ends.first).to_be_in_viewport(ratio=1)
    expect(page.locator("#commands b")).to_have_text([f"{LONG}a", f"{LONG}b"])


def test_the_theme_follows_the_system_until_it_is_switched(page: Page, busy: Sandbox) -> None:
    light, dark = "rgb(247, 246, 243)", "rgb(19, 20, 23)"
    log_in(page, busy)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.locator("#theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_an_error_page_has_the_chosen_theme_and_sets_commands_as_code(page: Page, busy: Sandbox) -> None:
    log_in(page, busy)
    page.locator("#theme").click()
    page.goto(f"{busy.web}/applications/gone")
    expect(page.locator("body")).to_have_css("background-color", "rgb(19, 20, 23)")
    expect(page.locator("main code")).to_have_text("hearth status")
    expect(page.locator("main")).not_to_contain_text("`")
