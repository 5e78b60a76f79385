"""A long sample sheet through a pipeline of `after_each` steps."""

import time
from pathlib import Path

from benches.cluster import fresh_hearth

JOB = """
name = "sheet"
steps.a = { each_row = "samples.csv", run = ["/bin/true", "{reads}"] }
steps.b = { after_each = "a", run = ["/bin/true", "{sample}"] }
steps.c = { after_each = "b", run = ["/bin/true", "{sample}"] }
"""


def costs(binary: Path, rows: int) -> dict[str, tuple[float, float]]:
    """The seconds and the client's peak MiB to plan the job, to run it, and to resume it with a new first row."""
    with fresh_hearth(binary) as hearth:
        hearth.start(workers=2)
        job = hearth.home / "job.toml"
        job.write_text(JOB)

        def cost(first_row: int, *arguments: str) -> tuple[float, float]:
            lines = (f"s{row},reads/s{row}.fastq.gz\n" for row in range(first_row, rows + 1))
            (hearth.home / "samples.csv").write_text("sample,reads\n" + "".join(lines))
            start = time.perf_counter()
            # Planning is over within the usual pause between two samples.
            peak = hearth.peak_mib(*arguments, str(job), pause=0.01 if "submit" in arguments else 0.0001)
            return time.perf_counter() - start, peak

        return {"plan": cost(1, "check"), "run": cost(1, "submit"), "resume": cost(0, "resume", "sheet")}
