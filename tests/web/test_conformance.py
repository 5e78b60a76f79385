"""The API against its own OpenAPI document, and the metrics against Prometheus's linter."""

import subprocess

from sandbox import Sandbox

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "ignored_auth",
]


def test_schemathesis_finds_no_server_error(hearth: Sandbox) -> None:
    # It submits commands at random, so this master must never have a worker.
    hearth.start_master("--lease", "1h")
    # A random name seldom reaches past the look-up, so each route also meets real applications.
    hearth.call("/api/v1/applications", {"kind": "tasks", "job": "name = 'job'\n[steps.a]\nrun = 'true'"})
    hearth.call("/api/v1/applications", {"kind": "service", "name": "polled", "detached": False})
    ending = "/(kill|end)$"
    rounds = [
        ("", ["--phases", "examples,coverage,fuzzing"]),
        ("job", ["--phases", "fuzzing", "--include-path-regex", "{app}", "--exclude-path-regex", ending]),
        ("polled", ["--phases", "fuzzing", "--include-path-regex", "{app}", "--exclude-path-regex", ending]),
        ("polled", ["--phases", "fuzzing", "--include-path-regex", ending]),
    ]
    for app, selection in rounds:
        # Long polls are not left to wait.
        fixed = '"query.wait" = "0"\n' + (f'"path.app" = "{app}"\n' if app else "")
        (hearth.folder / "schemathesis.toml").write_text(f"[parameters]\n{fixed}")
        command = ["schemathesis", "run", f"{hearth.web}/api/v1/openapi.json", "--checks", ",".join(CHECKS)]
        command += ["--header", f"Authorization: Bearer {hearth.token}", "--max-examples", "40"]
        command += ["--generation-deterministic", "--suppress-health-check", "all"]
        subprocess.run([*command, *selection], cwd=hearth.folder, check=True)
    assert hearth.master.poll() is None
    assert hearth.json("status", "polled")["state"] != "waiting"


def test_promtool_accepts_the_metrics(hearth: Sandbox) -> None:
    hearth.start_master()
    subprocess.run(["promtool", "check", "metrics"], input=hearth.call("/metrics"), check=True)

    hearth.start_worker("n0", "--resource", "gpu=2")
    hearth.run("submit", "--array", "1-3", "--", "true")
    metrics = hearth.call("/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
    assert b'hearth_resources{resource="gpu"} 2\n' in metrics
    assert b"hearth_scheduling_latency_seconds_count 0\n" not in metrics
