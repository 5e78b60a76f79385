"""Workers, masters, and what is wrong with the cluster."""

import re
import resource
import signal

from playwright.sync_api import Page, expect
from sandbox import Sandbox, wait_until
from visitor import log_in


def test_draining_and_killing_what_has_markup_for_a_name(page: Page, hearth: Sandbox) -> None:
    name = '<img src=x onerror="throw 1">/?#%'
    hearth.start_master()
    hearth.start_worker(name, "--cores", "1")
    log_in(page, hearth)
    hearth.run("submit", "--detach", "--service", "--name", name, "--", "sleep", "600")
    expect(page.locator(".applications .name a")).to_have_text(name)
    expect(page.locator(".worker h3")).to_have_text(name)
    expect(page.locator("main img")).to_have_count(0)

    page.get_by_role("button", name="Kill").click()
    expect(page.locator(".applications .state")).to_have_text("killed")
    page.get_by_role("button", name="Drain").click()
    expect(page.locator(".worker .state")).to_have_text("draining")
    page.get_by_role("button", name="Undrain").click()
    expect(page.locator(".worker .state")).to_have_count(0)


def test_a_drained_node_says_what_is_left_and_takes_a_deadline(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "2")
    hearth.run(
        "submit",
        "--detach",
        "--service",
        "--name",
        "server",
        "--executor-cores",
        "1",
        "--executors",
        "1",
        "--",
        "sleep",
        "600",
    )
    hearth.run("submit", "--detach", "--name", "job", "--", "sleep", "600")
    log_in(page, hearth)
    card = page.locator(".worker")
    expect(card).to_contain_text("2 of 2 cores · 1 driver")
    card.get_by_role("button", name="Drain").click()
    expect(card).to_contain_text(re.compile(r"Still has executors on 2 cores.*: server, job\.\s+There is no deadline"))

    card.get_by_role("button", name="Set deadline").click()
    expect(card).to_contain_text("The deadline is in 9m")
    card.get_by_label("Deadline").fill("100ms")
    card.get_by_label("Deadline").press("Enter")
    expect(card).to_contain_text("0 of 2 cores")
    hearth.start_worker("n1", "--cores", "2")
    expect(card.first).to_contain_text("Safe to stop")


def test_a_restarted_worker_is_shown_once(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    worker = hearth.start_worker("n0")
    log_in(page, hearth)
    for fate, state in [(signal.SIGTERM, "left"), (signal.SIGKILL, "lost")]:
        worker.send_signal(fate)
        expect(page.locator(".worker .state")).to_have_text(state)
        worker = hearth.start_worker("n0")
        expect(page.locator(".worker.is-alive")).to_have_count(1)
        expect(page.locator(".worker")).to_have_count(1)
        assert [worker["state"] for worker in hearth.json("status")["workers"]] == ["alive"]


def test_a_workers_page_lists_what_runs_on_it(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "2", "--label", "disk=ssd")
    hearth.run("submit", "--detach", "--name", "here", "--array", "1-2", "--", "sh", "-c", "sleep 600")
    wait_until(lambda: hearth.json("status", "here")["cores"] == 2)
    hearth.start_worker("n1", "--cores", "1")
    hearth.run("submit", "--detach", "--service", "--name", "elsewhere", "--executors", "1", "--", "sleep", "600")
    log_in(page, hearth)
    page.get_by_role("link", name="n0").click()
    expect(page.locator(".worker")).to_contain_text("disk=ssd")
    expect(page.locator("#executors .name")).to_have_text(["here", "here"])
    expect(page.locator("#drivers a")).to_have_text(["here"])
    page.goto(f"{hearth.web}/workers/n1")
    expect(page.locator("#executors .name")).to_have_text(["elsewhere"])


def test_the_masters_with_their_lag_and_a_missing_one(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    log_in(page, hearth, "/masters")
    expect(page.locator("#masters .state")).to_have_text(["leader"])
    others = [hearth.join_master(name) for name in ("second", "third")]
    expect(page.locator("#masters .follower")).to_have_count(2)
    expect(page.locator("#masters tr", has_text="up to date")).to_have_count(2)

    others[0].kill()
    expect(page.locator("#masters .unreachable")).to_have_count(1)
    page.get_by_role("link", name="Cluster").click()
    expect(page.locator("#problems")).to_contain_text("1 of 3 masters is missing")
    others[1].kill()
    expect(page.get_by_role("alert")).to_contain_text("master")


def test_a_bad_queue_file_and_the_oldest_wait_show_while_they_last(page: Page, hearth: Sandbox) -> None:
    queues = hearth.folder / "queues.toml"
    queues.write_text("[queues.etl]")
    hearth.start_master("--queues", "queues.toml", "--queues-interval", "50ms")
    log_in(page, hearth)
    queues.write_text("[queues.etl]\nwieght = 2")
    hearth.run("submit", "--detach", "--name", "patient", "--queue", "etl", "--", "true")
    expect(page.locator("#problems")).to_contain_text("line 2: unknown key wieght")
    expect(page.locator("#oldest-wait")).to_contain_text("patient in queue etl")
    page.get_by_role("link", name="Queues", exact=True).click()
    expect(page.locator("h1")).to_have_text("Queues")
    expect(page.locator("#problems")).to_contain_text("line 2: unknown key wieght")
    page.go_back()

    queues.write_text("[queues.etl]")
    hearth.start_worker("n0")
    expect(page.locator("#problems, #oldest-wait")).to_have_count(0)


def test_a_store_that_takes_nothing_is_shown(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    log_in(page, hearth)
    resource.prlimit(hearth.master.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    hearth.run("submit", "--detach", "--", "true", exits=3)
    expect(page.locator("#problems")).to_contain_text("cannot write to")
    resource.prlimit(hearth.master.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    expect(page.locator("#problems")).to_have_count(0)
