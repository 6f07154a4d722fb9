#!/usr/bin/env python3
"""Runs seeded trials of tasks that all grow at once and at full speed, on a node that cannot hold them all.

    HIGHWATER_TEST_BINARY=target/release/highwater benches/pausing.py [--seed N] [--count N] [--scale N]

It needs a cgroup, and `cc` unless `--grower` names pausing.c already compiled. A bystander runs inside its reservation
beside the growing tasks. The script exits with 1 if a run hangs or fails, anything swaps, a system call fails, or the
bystander is paused or killed. It prints how the attempts fared, and how far into their guard bands they stopped.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

MIB = 2**20
NODE_MIB, BYSTANDER_MIB, LARGEST_MIB = 112, 24, 64
HANG_SECONDS = 300
# The ways to grow, as pausing.c names them.
WAYS = {
    "faults": "page faults",
    "threads": "page faults in two threads",
    "reads": "reads of 256 KiB",
    "read": "one large read",
}
COLUMNS = ["not paused", "paused in time", "gave way", "late (killed)"]


def workflow(rng: random.Random, number: int, ways: list[str], scale: int) -> dict[str, Any]:
    """Each task has a kind of its own, so that no trial learns from another."""
    growers = rng.randint(2, 4)
    reserved = f"{BYSTANDER_MIB * scale}MiB"
    tasks: dict[str, Any] = {
        "bystander": {
            "run": ["./grower", "bystander", str((BYSTANDER_MIB - 6) * scale), str(growers)],
            "memory": rng.choice([reserved, {"start": reserved}]),
        }
    }
    for grower in range(growers):
        way = rng.choice(ways)
        size = rng.randint(NODE_MIB // growers - 8, LARGEST_MIB) * scale
        tasks[f"{way}-{grower}"] = {"run": ["./grower", way, str(size), str(growers)], "memory": {"start": "16MiB"}}
    for name, task in tasks.items():
        task.update(kind=f"trial-{number}-{name}", cpus=0.01)
    return {"name": f"trial-{number}", "tasks": tasks}


def fate(attempt: dict[str, Any]) -> str | None:
    """Returns the attempt's column, or None for an end that must never happen."""
    if attempt["outcome"] == "succeeded":
        return "paused in time" if attempt.get("pauses") else "not paused"
    return {"gave_way": "gave way", "out_of_memory": "late (killed)"}.get(attempt["outcome"])


def faults_of(run: dict[str, Any]) -> list[str]:
    faults = [] if run["state"] == "succeeded" else [f"the run has {run['state']}"]
    for name, task in run["tasks"].items():
        fates = [fate(attempt) for attempt in task["attempts"]]
        if any(attempt["enforcement"] == "watchdog" for attempt in task["attempts"]):
            sys.exit("these trials need a cgroup")
        if None in fates or fates.count("gave way") > 1 or (name == "bystander" and fates != ["not paused"]):
            faults.append(f"{name}: {[(attempt['outcome'], attempt.get('reason')) for attempt in task['attempts']]}")
    return faults


def swapped_out() -> int:
    return int(re.findall(r"^pswpout (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)[0])


def prepare(folder: Path, grower: str | None, scale: int) -> None:
    if grower:
        shutil.copy(grower, folder / "grower")
    else:
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O1", "-pthread", "-o", folder / "grower", source], check=True)
    # The file stays in the page cache, outside the node, so that reading it is as fast as can be.
    (folder / "data").write_bytes(b"\1" * (LARGEST_MIB * MIB * scale))


def print_results(counts: dict[str, Counter[str]], log: str) -> None:
    depths = defaultdict(list)
    for way, depth in re.findall(r"(\w+)-\d stopped (\d+) bytes into its guard band", log):
        depths[way].append(int(depth) / MIB)
    print(f"{'attempts that grow by':28}", *(f"{column:>15}" for column in COLUMNS), "  late of those that had to stop")
    for way, count in sorted(counts.items()):
        late = count["late (killed)"] / max(1, count.total() - count["not paused"])
        print(f"{WAYS[way]:28}", *(f"{count[column]:15}" for column in COLUMNS), f"  {late:.1%}")
    print("MiB grown between entering the guard band and standing still:")
    for way, values in sorted(depths.items()):
        values.sort()
        median, high = (values[int(share * len(values))] for share in (0.5, 0.99))
        print(f"{WAYS[way]:28} median {median:.2f}, 99% {high:.2f}, most {values[-1]:.2f}, of {len(values)} pauses")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--grower")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the sizes of the node and of all tasks")
    options = parser.parse_args()
    binary = Path(os.environ.get("HIGHWATER_TEST_BINARY", "target/release/highwater")).resolve()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    faults, swapped_before, began = [], swapped_out(), time.monotonic()
    # /tmp may be a tmpfs. The local server leaves when its folder is removed.
    with tempfile.TemporaryDirectory(prefix="highwater-pausing-", dir="/var/tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        prepare(folder, options.grower, options.scale)
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HIGHWATER_")} | {
            "HIGHWATER_STATE_DIR": str(folder / "state"),
            "HIGHWATER_CONFIG": "/dev/null",
            "HIGHWATER_NODE_MEMORY": f"{NODE_MIB * options.scale}MiB",
            "HIGHWATER_LOG": "debug",
        }
        for number in range(options.seed, options.seed + options.count):
            flow = workflow(random.Random(number), number, options.ways, options.scale)
            (folder / "flow.json").write_text(json.dumps(flow))
            (folder / "board").write_bytes(bytes(4096))
            command = [str(binary), "run", "flow.json", "--json"]
            try:
                done = subprocess.run(
                    command, cwd=folder, env=environment, capture_output=True, timeout=HANG_SECONDS, check=False
                )
            except subprocess.TimeoutExpired:
                sys.exit(f"the trial with seed {number} hangs")
            if not done.stdout:
                sys.exit(f"the trial with seed {number} did not run: {done.stderr.decode()}")
            run = json.loads(done.stdout)
            faults += [f"seed {number}: {fault}" for fault in faults_of(run)]
            for task_name, task in run["tasks"].items():
                if task_name != "bystander":
                    counts[task_name.split("-")[0]].update(filter(None, map(fate, task["attempts"])))
        print_results(counts, (folder / "state" / "server.log").read_text())
    if swapped_out() != swapped_before:
        faults.append("pages were swapped out")
    print(*faults, f"{options.count} trials in {time.monotonic() - began:.0f} s, {len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
