"""Measures Hearth beside its peers, and prints the table in Markdown."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from benches.rows import ROWS, Bench

VERDICTS = {True: "met", False: "**missed**", None: ""}


def build() -> dict[str, Path]:
    """The binary and the Rust benchmarks, by name."""
    programs: dict[str, Path] = {}
    for selection in (["--profile", "bench", "--workspace", "--bench", "*"], ["--profile", "dist", "--bin", "hearth"]):
        command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics", *selection]
        artifacts = map(json.loads, subprocess.check_output(command).splitlines())
        programs |= {each["target"]["name"]: Path(each["executable"]) for each in artifacts if each.get("executable")}
    return programs


def main() -> None:
    rows = {row.__name__: row for row in ROWS}
    parser = argparse.ArgumentParser(prog="benches/run.sh", description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="leave out Spark and Dask")
    parser.add_argument("--baseline", type=Path, metavar="BINARY", help="release 0.1.0, for the rows that name it")
    parser.add_argument("--binary", type=Path, help="measure this one and build nothing; not for light workers' rows")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"only these, of: {', '.join(rows)}")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(rows):
        parser.error(f"no such row: {', '.join(unknown)}")

    # Bytewise, as the shuffle sorts. It is also the fastest for sort and awk.
    os.environ["LC_ALL"] = "C"
    with tempfile.TemporaryDirectory() as folder:
        programs = {"hearth": options.binary} if options.binary else build()
        bench = Bench(programs, not options.no_peers, Path(folder), options.baseline)
        print("| work | Hearth | peers | target | |\n| --- | --- | --- | --- | --- |")
        for name in options.rows or rows:
            for row in rows[name](bench):
                print(f"| {row.work} | {row.hearth} | {row.peers} | {row.target} | {VERDICTS[row.met]} |", flush=True)


if __name__ == "__main__":
    main()
