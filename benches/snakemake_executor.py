#!/usr/bin/env python3
"""Compares `snakemake --executor highwater` with Snakemake's local executor. The two are run alternately.

    HIGHWATER_BINARY=target/release/highwater benches/snakemake_executor.py [--rounds N] [memory] [short]

It needs a Python that has Snakemake, and 2 GB of free memory. It exits with 1 if a ratio misses its target.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "python" / "src"

# A job mostly waits, so that memory and not the machine's cpus decides how many can run at once.
OVERSTATED_SNAKEFILE = """
import sys
rule all:
    input: expand("out/large/{n}", n=range(16)), expand("out/small/{n}", n=range(16))
for size, need_mb in {"large": 150, "small": 75}.items():
    rule:
        name: size
        output: f"out/{size}/{{n}}"
        params: python=sys.executable, held=(need_mb - 5) * 10**6
        resources: mem_mb=8 * need_mb
        shell: "{params.python} -Sc 'import time; held = bytes([1]) * {params.held}; time.sleep(1.5)'; echo > {output}"
"""
OVERSTATED_FLAGS = ["--cores", "8", "--resources", "mem_mb=1800"]

SHORT_SNAKEFILE = """
rule all:
    input: expand("out/{n}", n=range(500))
rule short:
    output: "out/{n}"
    shell: "echo {wildcards.n} > {output}"
"""


class Project:
    """A Snakefile in a new folder, with a new history."""

    def __init__(self, root: Path, snakefile: str, outputs: int) -> None:
        self._folder, self._outputs = Path(tempfile.mkdtemp(dir=root)), outputs
        (self._folder / "Snakefile").write_text(snakefile)
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("HIGHWATER_")}
        self._environment |= {
            "HIGHWATER_BINARY": os.path.abspath(os.environ["HIGHWATER_BINARY"]),
            "HIGHWATER_STATE_DIR": str(self._folder / "state"),
            "HIGHWATER_CONFIG": os.devnull,
            "PYTHONPATH": str(SOURCE),
        }

    def seconds(self, executor: str, flags: list[str]) -> float:
        for made in ("out", ".snakemake"):
            shutil.rmtree(self._folder / made, ignore_errors=True)
        command = [sys.executable, "-m", "snakemake", "--executor", executor, *flags]
        began = time.monotonic()
        done = subprocess.run(command, cwd=self._folder, env=self._environment, capture_output=True, check=False)
        elapsed = time.monotonic() - began
        if done.returncode != 0 or sum(path.is_file() for path in self._folder.glob("out/**/*")) != self._outputs:
            sys.exit(f"{command} did not make all outputs:\n{done.stderr.decode()[-3000:]}")
        return elapsed


def medians(rounds: int, measure: Callable[[], list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*(measure() for _ in range(rounds)), strict=True)]


def memory(root: Path, rounds: int) -> bool:
    def measure() -> list[float]:
        project = Project(root, OVERSTATED_SNAKEFILE, 32)
        return [project.seconds(executor, OVERSTATED_FLAGS) for executor in ("local", "highwater", "highwater")]

    local, first, second = medians(rounds, measure)
    print(f"32 jobs that ask for eight times their need, with {' '.join(OVERSTATED_FLAGS)}")
    print(f"  local executor         {local:5.1f} s")
    print(f"  Highwater, first run   {first:5.1f} s   {local / first:.2f} times as soon")
    print(f"  Highwater, second run  {second:5.1f} s   {local / second:.2f} times as soon (target: at least 2)")
    return local / second >= 2


def short(root: Path, rounds: int) -> bool:
    def compare(flags: list[str]) -> bool:
        def measure() -> list[float]:
            project = Project(root, SHORT_SNAKEFILE, 500)
            return [project.seconds(executor, flags) for executor in ("local", "highwater")]

        local, own = medians(rounds, measure)
        print(f"500 short jobs, with {' '.join(flags)}")
        print(f"  local executor         {local:5.1f} s")
        print(f"  Highwater, first run   {own:5.1f} s   {own / local:.2f} times as long (target: at most 1.2)")
        return own / local <= 1.2

    cores = ["--cores", str(len(os.sched_getaffinity(0)))]
    # Snakemake's default scheduler solves a linear program for each choice. The greedy one leaves less to hide behind.
    results = [compare(cores), compare([*cores, "--scheduler", "greedy"])]
    return all(results)


def main() -> int:
    parts = {"memory": memory, "short": short}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=1, help="the times are medians of so many rounds")
    parser.add_argument("parts", nargs="*", metavar="PART")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}. The parts are {' and '.join(parts)}")
    if not os.environ.get("HIGHWATER_BINARY"):
        parser.error("set HIGHWATER_BINARY to the program to measure")
    # /tmp may be a tmpfs, where the store's writes would cost nothing.
    with tempfile.TemporaryDirectory(prefix="highwater-bench-", dir="/var/tmp", ignore_cleanup_errors=True) as root:
        results = [parts[name](Path(root), arguments.rounds) for name in arguments.parts or parts]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
