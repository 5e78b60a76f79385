"""An application's page: what it says of stages, executors, failures and commands."""

import re
import shlex
import time
from datetime import datetime

from playwright.sync_api import Page, expect
from sandbox import Sandbox, wait_until
from visitor import GATED_TASK, log_in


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
    expect(page.locator("#executors .state")).to_have_text(["exited", "exited", "killed"])
    assert page.evaluate("window.neverReloaded")
    page.get_by_role("link", name="Logs").click()
    expect(page.locator(".log")).to_have_text("done 1 done 2 done 3 done 4")


def test_failures_are_the_tasks_that_failed_for_good_once_each(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "4")
    # The first six items recover at their second attempt, and the others never do.
    script = 'if [ $1 -le 6 ] && ! mkdir "$0-$1" 2>/dev/null; then exit 0; fi; echo "broken $1" >&2; exit 1'
    for name, last in [("few", 9), ("many", 14)]:
        flags = ["--name", name, "--array", f"1-{last}", "--retries", "2"]
        hearth.run("submit", *flags, "--", "sh", "-c", script, name, "{}", exits=1)

    log_in(page, hearth, "/applications/few")
    expect(page.locator("#failures pre")).to_have_text(["broken 7", "broken 8", "broken 9"])
    expect(page.locator("#failures")).not_to_contain_text("more")
    page.goto(f"{hearth.web}/applications/many")
    expect(page.locator("#failures pre")).to_have_text([f"broken {item}" for item in range(7, 12)])
    page.get_by_role("link", name="and 3 more").click()
    expect(page.locator("td.item")).to_have_text([str(item) for item in range(7, 15)])


def test_the_stage_of_a_job_waits_runs_and_is_killed_with_it(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.spawn("submit", "--name", "long", "--", "sleep", "600")
    wait_until(lambda: hearth.json("status")["applications"])
    log_in(page, hearth, "/applications/long")
    expect(page.locator("#why")).to_contain_text("Why it waits")
    expect(page.locator(".stage")).to_contain_text("waiting")
    hearth.start_worker("n0")
    expect(page.locator(".stage")).to_contain_text("running")
    page.get_by_role("button", name="Kill application").click()
    expect(page.locator(".stage")).to_contain_text("killed")
    expect(page.locator("#executors .state")).to_have_text("killed")
    assert re.search(r"main +killed", hearth.run("status", "long"))


def test_a_resumed_job_neither_waits_nor_holds_executors_through_its_pause(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "2")
    hearth.run("submit", "--detach", "--name", "gated", "--array", "1-2", "--", "sh", "-c", GATED_TASK)
    log_in(page, hearth, "/applications/gated")
    expect(page.locator(".timeline rect.no_pref")).to_have_count(2)
    hearth.run("kill", "gated")
    expect(page.locator("#executors .state")).to_have_text(["killed", "killed"])
    wait_until(lambda: time.time() > seconds(hearth.json("status", "gated")["finished"]) + 1)
    (hearth.folder / "go-1").touch()
    (hearth.folder / "go-2").touch()
    hearth.run("resume", "gated")
    wait_until(lambda: hearth.json("status", "gated")["cores"] == 0)

    page.reload()
    status = hearth.json("status", "gated")
    expect(page.locator(".facts")).to_contain_text("resumed")
    waited, unit = re.findall(r"after waiting ([\d.]+)(m?s)", page.locator("#figures").inner_text())[0]
    submitted, resumed, started, finished = (
        seconds(status[key]) for key in ("submitted", "resumed", "started", "finished")
    )
    assert resumed - submitted >= 1
    assert abs(float(waited) / (1000 if unit == "ms" else 1) - (started - resumed)) < 0.1

    first_start = seconds(status["executors"][0]["started"])
    just_before_resuming = 100 * (resumed - 0.05 - first_start) / (finished - first_start)
    is_filled = "(area, [x, y]) => area.isPointInFill(new DOMPoint(x, y))"
    area = page.locator("#allocation .area")
    assert any(area.evaluate(is_filled, [x, 99]) for x in range(100))
    assert not area.evaluate(is_filled, [just_before_resuming, 99])

    # Those of the run that was killed stay so.
    states = [executor["state"] for executor in status["executors"]]
    assert (states[:2], set(states[2:])) == (["killed", "killed"], {"exited"})
    expect(page.locator("#executors .state")).to_have_text(states[::-1])


def seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def test_commands_with_what_they_used_and_asked_for(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "2", "--memory", "2g")
    hog = "import time; held = b'x' * (64 << 20); time.sleep(0.5)"
    hearth.run("submit", "--name", "hog", "--task-cores", "2", "--task-memory", "512m", "--", "python3", "-c", hog)
    log_in(page, hearth, "/applications/hog")
    assert shlex.split(page.locator("#commands pre").inner_text()) == ["python3", "-c", hog]
    expect(page.locator(".gauges")).to_contain_text(re.compile(r"0\.\d\d of 2 cores on average"))
    expect(page.locator(".gauges")).to_contain_text(re.compile(r"[6-9]\d(\.\d)?m of 512m at the peak"))
    expect(page.locator(".gauges .used").last).to_have_attribute("width", re.compile(r"^1\d\.\d\d%"))

    flags = ["--name", "server", "--executors", "1", "--executor-cores", "1", "--executor-memory", "256m"]
    (hearth.folder / "server.toml").write_text("[steps.a]\nrun = 'sleep 0.2 | cat && true'")
    hearth.run("submit", "--service", *flags, "server.toml")
    page.goto(f"{hearth.web}/applications/server")
    expect(page.locator("#commands pre")).to_have_text("sleep 0.2 | cat && true")
    expect(page.locator(".gauges")).to_contain_text("of 1 core on average")
    expect(page.locator(".gauges")).to_contain_text("256m asked for")


def test_the_executors_of_a_service_that_went_well_are_released(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "1")
    profiles = [{"command": ["sleep", "600"], "total": 1}]
    hearth.call(
        "/api/v1/applications",
        {"kind": "service", "name": "engine", "detached": False, "lease": "1h", "profiles": profiles},
    )
    log_in(page, hearth, "/applications/engine")
    expect(page.locator("#executors .state")).to_have_text("running")
    expect(page.locator("#commands pre")).to_have_text("sleep 600")
    hearth.call("/api/v1/applications/engine/end", {"state": "finished"})
    expect(page.locator("#executors .state")).to_have_text("released")


def test_a_task_that_was_lost_too_often_is_a_failure(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "1")
    hearth.run("submit", "--detach", "--name", "once", "--max-losses", "0", "--", "sleep", "600")
    log_in(page, hearth, "/applications/once")
    expect(page.locator(".stage")).to_contain_text("running")
    page.locator("#executor-0").get_by_role("button", name="Kill").click()
    expect(page.locator("#state")).to_have_text("failed")
    expect(page.locator("#failures .entry a")).to_have_text(["main:0"])
