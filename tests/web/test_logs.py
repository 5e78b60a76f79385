"""The page of a log."""

import re
import signal

from playwright.sync_api import Page, expect
from sandbox import Sandbox, wait_until
from visitor import await_refreshes, log_in


def test_errors_that_only_early_tasks_wrote(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "2")
    script = 'if [ {} -le 3 ]; then echo "trouble {}" >&2; fi'
    hearth.run("submit", "--name", "early", "--array", "1-200", "--", "sh", "-c", script)
    log_in(page, hearth, "/applications/early/logs")
    expect(page.locator("main")).to_contain_text("This log is empty.")
    page.get_by_role("link", name="stderr").click()
    expect(page.locator(".log")).to_have_text("trouble 1 trouble 2 trouble 3")


def test_a_frozen_or_lost_worker_costs_only_its_own_part(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    workers = {node: hearth.start_worker(node, "--cores", "1") for node in ("n0", "n1", "n2", "n3")}
    # No task ends before each node has one.
    script = 'touch "on-$HEARTH_NODE"; until [ $(ls on-* | wc -l) = 4 ]; do sleep 0.05; done; echo "line {}"'
    hearth.run("submit", "--name", "wide", "--array", "1-12", "--", "sh", "-c", script)
    tasks = hearth.json("tasks", "wide")
    absent = tasks[-1]["node"]
    rest = [f"line {task['item']}" for task in tasks if task["node"] != absent]
    gap = re.compile(rf"{12 - len(rest)} logs? on {absent}: ")
    log_in(page, hearth)

    for fate in (signal.SIGSTOP, signal.SIGKILL):
        workers[absent].send_signal(fate)
        page.goto(f"{hearth.web}/applications/wide/logs")
        expect(page.locator(".log")).to_have_text(" ".join(rest))
        expect(page.locator("#gaps p")).to_have_text(gap)
        page.get_by_role("link", name="Whole log").click()
        expect(page.locator("body")).to_contain_text(" ".join(rest) + " [hearth: this log is not whole: ")
        expect(page.locator("body")).to_contain_text(gap)
    # A program that has not asked for a part is not given one.
    assert page.goto(f"{hearth.web}/api/v1/applications/wide/logs?tail=1000").status in (404, 503)


def test_a_growing_log_stays_put_while_it_is_read(page: Page, hearth: Sandbox) -> None:
    hearth.start_master()
    hearth.start_worker("n0", "--cores", "1")
    # It is longer than what the page shows, so each new line pushes an old one out.
    script = "seq -f 'line %0100g' 4000; n=0; while sleep 0.1; do n=$((n + 1)); echo \"tick $n\"; done"
    hearth.run("submit", "--detach", "--service", "--name", "chatty", "--", "sh", "-c", script)
    log_in(page, hearth, "/applications/chatty/logs")
    log = page.locator(".log")
    expect(page.locator("main")).to_contain_text("only the end is shown")
    line_in_the_middle = """log => {
        const { x, y, height } = log.getBoundingClientRect();
        const { offsetNode: { data }, offset } = document.caretPositionFromPoint(x + 40, y + height / 2);
        return data.slice(data.lastIndexOf("\\n", offset) + 1, data.indexOf("\\n", offset));
    }"""

    log.evaluate("log => log.scrollBy(0, -9000)")
    line = log.evaluate(line_in_the_middle)
    await_refreshes(page, 1)
    assert line.startswith("line ") and log.evaluate(line_in_the_middle) == line
    expect(page.locator("#connection")).to_have_text("paused while you read")

    log.evaluate(
        "log => getSelection().setBaseAndExtent(log.firstChild.firstChild, 200, log.firstChild.firstChild, 600)"
    )
    log.evaluate("log => log.scrollTo(0, 0)")
    selected, text = page.evaluate("getSelection().toString()"), log.text_content()
    await_refreshes(page, 1)
    assert len(selected) == 400 and page.evaluate("getSelection().toString()") == selected

    page.evaluate("getSelection().removeAllRanges()")
    wait_until(lambda: log.text_content() != text)
    expect(page.locator("#connection")).to_have_text("live")
    assert log.evaluate("log => log.scrollTop") == 0
