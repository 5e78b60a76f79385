"""Spark's own examples, unmodified, through spark-submit."""

import math
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from daemons import PATIENCE_SECONDS, Daemons
from spark_driver import Installation, as_options


@pytest.fixture
def cluster(master: Daemons) -> Daemons:
    master.start_worker("a", "--cores", "2")
    return master


def submit(cluster: Daemons, spark: Installation, *arguments: str | Path) -> str:
    command = [
        f"{spark.home}/bin/spark-submit",
        "--master",
        cluster.spark_url,
        "--jars",
        os.environ["HEARTH_SPARK_JAR"],
    ]
    command += as_options({})
    output = subprocess.check_output(
        [*command, *arguments], env=cluster.env | spark.env, cwd=cluster.home, text=True, timeout=PATIENCE_SECONDS
    )
    (application,) = cluster.client.status()["applications"]
    assert application["state"] == "finished"
    # With no sizes set, executors of one core come as tasks wait for them.
    assert {executor["cores"] for executor in cluster.client.status(application["id"])["executors"]} == {1}
    return output


def example(spark: Installation, name: str) -> Path:
    return spark.home / "examples/src/main/python" / name


def printed_pi(output: str) -> float:
    return float(re.findall(r"Pi is roughly (\S+)", output)[0])


@pytest.mark.parametrize("version", ["4", "3.5"])
def test_pi(cluster: Daemons, version: str) -> None:
    spark = Installation.of(version)
    # The estimate's standard deviation is 0.004.
    assert printed_pi(submit(cluster, spark, example(spark, "pi.py"))) == pytest.approx(math.pi, abs=0.05)


def test_wordcount(cluster: Daemons, tmp_path: Path) -> None:
    spark = Installation.of("4")
    words = [f"word{number % 7}{number % 4}" for number in range(1000)]
    (tmp_path / "text").write_text("\n".join(" ".join(words[at : at + 10]) for at in range(0, len(words), 10)))
    output = submit(cluster, spark, example(spark, "wordcount.py"), tmp_path / "text")
    assert {word: int(count) for word, count in re.findall(r"^(word\d+): (\d+)$", output, re.M)} == Counter(words)


def test_pagerank(cluster: Daemons) -> None:
    spark, rounds = Installation.of("4"), 3
    data = spark.home / "data/mllib/pagerank_data.txt"
    links = [line.split() for line in data.read_text().splitlines()]
    degree = Counter(source for source, _ in links)
    ranks = dict.fromkeys(degree, 1.0)
    for _ in range(rounds):
        ranks = {page: 0.15 + 0.85 * sum(ranks[s] / degree[s] for s, to in links if to == page) for page in ranks}

    output = submit(cluster, spark, example(spark, "pagerank.py"), data, str(rounds))
    printed = {page: float(rank) for page, rank in re.findall(r"^(\S+) has rank: (\S+)\.$", output, re.M)}
    assert printed == pytest.approx(ranks)


def test_scala_pi(cluster: Daemons, tmp_path: Path) -> None:
    spark, jar = Installation.of("4"), tmp_path / "pi.jar"
    compiler = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{spark.home}/jars/*", "scala.tools.nsc.Main", "-usejavacp"]
    subprocess.run([*compiler, "-d", jar, Path(__file__).with_name("SparkPi.scala")], check=True)
    assert printed_pi(submit(cluster, spark, "--class", "SparkPi", jar)) == pytest.approx(math.pi, abs=0.001)
