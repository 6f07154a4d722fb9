#!/usr/bin/env python3
"""Measures `submit --upload` and `download` between hosts that share no folder. It needs root, for their namespaces.

    HIGHWATER_TEST_BINARY=target/release/highwater benches/uploads.py [--mebibytes N] [--files N] [--repeats N]

Each command is timed whole, with TLS, so its time includes hashing and the wait for the disk. One large file is
compared with a local copy that is synced, and many small files with a tenth as many. The script exits with 1 if those
take more than twelve times as long.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/system/data"))

from hosts import BINARY, Host, Layout, require_machine, started

MIB = 2**20
MOST_FOR_TEN_TIMES = 12
SMALL_BYTES = 1000
STEPS = ["upload", "second upload", "download", "local copy"]


def timed(host: Host, *command: str | Path) -> float:
    host.run("sync", "--file-system", ".")
    began = time.monotonic()
    host.run(*command)
    return time.monotonic() - began


def round_trip(files: int, size: int) -> list[float]:
    """Sends a folder to a new cluster, has a task copy it, and fetches the copy. Returns the times of the STEPS."""
    with started(Layout(nodes=1)) as cluster:
        user, folder = cluster.user, cluster.user.folder / "in"
        folder.mkdir()
        for number in range(files):
            with (folder / str(number)).open("wb") as file:
                file.writelines(os.urandom(min(MIB, size - done)) for done in range(0, size, MIB))
        task = {"run": "cp -r in out", "inputs": ["in/"], "outputs": ["out/"], "memory": "256MiB"}
        # The timed runs never start, so that no node takes the disk from their uploads.
        for name, nodes in (("idle", ["none"]), ("copy", ["n1"])):
            (user.folder / f"{name}.json").write_text(json.dumps({"tasks": {"copy": task | {"nodes": nodes}}}))
        # The digest of a file is remembered only once the file is this old.
        time.sleep(2)
        times = [timed(user, BINARY, "submit", "idle.json", "--upload") for _ in range(2)]
        user.run(BINARY, "submit", "copy.json", "--upload")
        user.run(BINARY, "status", "last", "--watch")
        times.append(timed(user, BINARY, "download", "last", "--to", "got"))
        user.run("sh", "-ec", "diff -r in got/out; rm -r got")
        return [*times, timed(user, "sh", "-ec", "cp -r --reflink=never in copy; sync --file-system .")]


def medians(repeats: int, files: int, size: int) -> list[float]:
    trials = [round_trip(files, size) for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*trials, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--mebibytes", type=int, default=512, help="the size of the large file")
    parser.add_argument("--files", type=int, default=10_000, help="the greater number of small files")
    options = parser.parse_args()
    require_machine()
    for step, seconds in zip(STEPS, medians(options.repeats, 1, options.mebibytes * MIB), strict=True):
        print(f"{options.mebibytes} MiB, {step}: {seconds:.2f} s", flush=True)
    few, many = (medians(options.repeats, files, SMALL_BYTES) for files in (options.files // 10, options.files))
    ratios = {step: more / less for step, less, more in zip(STEPS, few, many, strict=True)}
    for step, seconds in zip(STEPS, many, strict=True):
        print(f"{options.files} small files, {step}: {seconds:.2f} s, {ratios[step]:.1f} times a tenth as many")
    return 0 if max(ratios["upload"], ratios["download"]) <= MOST_FOR_TEN_TIMES else 1


if __name__ == "__main__":
    sys.exit(main())
