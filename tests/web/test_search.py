"""Finding applications, tasks, and who has used the cluster."""

import pytest
from playwright.sync_api import Page, expect
from sandbox import Sandbox, wait_until
from visitor import log_in

QUEUES = "[queues.etl.queues.daily]\n[queues.etl2]\n"


def test_applications_by_name_user_and_queue(page: Page, hearth: Sandbox) -> None:
    (hearth.folder / "queues.toml").write_text(QUEUES)
    hearth.start_master("--queues", "queues.toml")
    loader = hearth.add_user("loader")
    for user, name, queue in [(loader, "Load 100%", "etl.daily"), (loader, "a&b", "etl2"), (hearth, "reload", "etl2")]:
        user.run("submit", "--detach", "--name", name, "--queue", queue, "--", "true")
    hearth.run("kill", "reload")
    log_in(page, hearth, "/applications")
    names = page.locator(".applications .name")

    for fields, found in [
        (("load", "", ""), ["reload", "Load 100%"]),
        (("%", "", ""), ["Load 100%"]),
        ((hearth.json("status", "reload")["id"], "", ""), ["reload"]),
        (("", "loader", ""), ["a&b", "Load 100%"]),
        (("", "", "etl"), ["Load 100%"]),
        (("&", "loader", "etl2"), ["a&b"]),
    ]:
        for label, value in zip(("Name", "User", "Queue"), fields, strict=True):
            page.get_by_label(label).fill(value)
        with page.expect_navigation():
            page.get_by_role("button", name="Search").click()
        expect(names).to_have_text(found)
    with page.expect_navigation():
        page.get_by_role("link", name="waiting").click()
    expect(names).to_have_text(["a&b"])


def test_a_task_by_a_part_of_its_item_over_several_pages(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "2")
    (hearth.folder / "items").write_text("".join(f"R&D/{n}.txt\nother-{n}\n" for n in range(205)))
    hearth.run("submit", "--name", "many", "--each-line", "items", "--quiet", "--", "echo", "{}")
    log_in(page, hearth, "/applications/many/tasks")
    page.get_by_label("Item").fill("r&d")
    with page.expect_navigation():
        page.get_by_role("button", name="Find").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("td.item")).to_have_text([f"R&D/{n}.txt" for n in range(200, 205)])
    page.locator("tbody a").first.click()
    expect(page.locator(".log")).to_have_text("R&D/200.txt")


def test_usage_by_user_and_by_queue_over_a_chosen_time(page: Page, hearth: Sandbox) -> None:
    (hearth.folder / "queues.toml").write_text(QUEUES)
    hearth.start_master("--queues", "queues.toml")
    hearth.start_worker("n0", "--cores", "50")
    for user, queue, cores in [("loader", "etl2", 40), ("analyst", "etl.daily", 10)]:
        profile = {"command": ["sleep", "0.5"], "cores": cores, "total": 1}
        hearth.call(
            "/api/v1/applications", {"kind": "service", "name": user, "queue": queue, "profiles": [profile]}, user
        )
    hearth.run("wait", "loader", "analyst")
    wait_until(lambda: hearth.json("status")["workers"][0]["cores_used"] == 0)
    rows = hearth.json("usage")
    assert all(row["core_seconds"] == round(row["core_seconds"], 3) for row in rows)

    log_in(page, hearth, "/usage")
    expect(page.locator(".usage .name")).to_have_text(["loader", "analyst"])
    shown = [float(text) for text in page.locator('[data-label="Core-seconds"]').all_inner_texts()]
    assert shown == pytest.approx([row["core_seconds"] for row in rows], abs=0.006)
    # A run through midnight has two blocks.
    heights = "blocks => blocks.reduce((sum, block) => sum + block.height.baseVal.value, 0)"
    large, small = (page.locator(".bars rect", has_text=name).evaluate_all(heights) for name in ("loader", "analyst"))
    assert small / large == pytest.approx(shown[1] / shown[0], abs=0.005)

    page.get_by_role("link", name="by queue").click()
    page.get_by_role("link", name="a year").click()
    expect(page.locator("#chart")).to_contain_text("a week")
    expect(page.locator("#chart .legend span")).to_have_text(["etl2", "etl.daily"])
    page.get_by_label("to", exact=True).fill(page.get_by_label("From").input_value())
    page.get_by_role("button", name="Show").click()
    expect(page.locator("main")).to_contain_text("Nothing ran in that time")
    page.goto(page.url.partition("?")[0] + "?since=9999-12-31")
    expect(page.locator("body")).to_contain_text("choose days between those")
