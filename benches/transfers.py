#!/usr/bin/env python3
"""Measures how files move between nodes that share no folder. It needs root, for their namespaces.

    HIGHWATER_TEST_BINARY=target/release/highwater benches/transfers.py [large] [small] [placement]

large      One file, against a plain TCP copy of the same file to a file. Between namespaces Highwater uses TLS, and on
           loopback it does not. The copy uses sendfile and 1 MiB reads, and neither encrypts nor checks anything.
small      Many small files against a tenth as many, as one folder and as separate outputs.
placement  Chains of tasks with large files on slow links, against a list schedule that is blind to data.

A transfer is timed from the end of the task before it to the start of the task that needs it. The script exits with 1
if it misses a target.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/system/data"))

from hosts import BINARY, Cluster, Fault, Layout, require_machine, scratch_folder, started

MIB = 2**20
LEAST_SHARE_OF_TCP, MOST_FOR_TEN_TIMES, MOST_SHARE_OF_BYTES = 0.7, 12, 0.5
CHAINS, STEPS, STEP_SECONDS = 6, 4, 0.25
SYNC = "sync --file-system ."

SEND = """
import socket, sys
with socket.create_server(("", 7000)) as server, server.accept()[0] as stream, open(sys.argv[1], "rb") as file:
    stream.sendfile(file)
"""
RECEIVE = """
import os, socket, sys, time
buffer = memoryview(bytearray(1 << 20))
while (stream := socket.socket()).connect_ex((sys.argv[1], 7000)):
    time.sleep(0.01)
began = time.monotonic()
with open("copy", "wb", buffering=0) as file:
    while count := stream.recv_into(buffer):
        file.write(buffer[:count])
print(time.monotonic() - began, os.path.getsize("copy"))
os.remove("copy")
"""


def seconds(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def hand_over(cluster: Cluster, write: dict[str, Any], read: dict[str, Any], settle: str = SYNC) -> tuple[Any, float]:
    """Has n1 write files and n2 read them. Returns the run, and the time that the files took from one to the other."""
    tasks = {
        "write": write | {"nodes": ["n1"]},
        # This keeps the writing of the files to disk, and their hashing, out of the transfer's time.
        "settle": {"run": settle, "after": "write", "nodes": ["n1"]},
        "read": read | {"after": ["write", "settle"], "nodes": ["n2"]},
    }
    run = cluster.run({"name": "transfer", "defaults": {"memory": "512MiB"}, "tasks": tasks})
    before, reader = (run["tasks"][name]["attempts"][-1] for name in ("settle", "read"))
    return run, seconds(before["ended_at"], reader["started_at"])


def copy_by_tcp(cluster: Cluster, write: str, settle: str, size: int) -> float:
    sender, receiver = cluster.nodes
    sender.run("bash", "-ec", f"{write}; {settle}")
    sender.start("log", "python3", "-c", SEND, "file")
    taken, copied = receiver.run("python3", "-c", RECEIVE, sender.address).split()
    sender.run("rm", "file")
    if int(copied) != size:
        raise Fault("the plain copy is short")
    return float(taken)


def agents_peak_mib(cluster: Cluster) -> float:
    peak = (
        "awk '/VmHWM/ { print $2 }' $(grep -la -- '--state-dir=stat[e]' /proc/[0-9]*/cmdline | sed s/cmdline/status/)"
    )
    return max(int(kib) for node in cluster.nodes for kib in node.run("sh", "-c", peak).split()) / 1024


def large(options: argparse.Namespace) -> bool:
    size, are_met = options.mebibytes * MIB, []
    write = f"head -c {size} <(yes {'x' * 4000}) >file"
    # A virtual machine may hand free memory back to its host within seconds, and is then slow to use it again. So both
    # copies write into memory that has just been in use, or else both write into memory that has not.
    prepare_memory = "sleep 5" if options.idle_memory else "cat file >spare; rm spare"
    settle = f"{SYNC}; {prepare_memory}"
    for label, on_loopback in (("with TLS", False), ("on loopback", True)):
        ours, plain = [], []
        for _ in range(options.repeats):
            with started(Layout(nodes=2, on_loopback=on_loopback)) as cluster:
                plain.append(copy_by_tcp(cluster, write, settle, size))
                read = {"run": f"test $(stat -c %s file) = {size}", "inputs": ["file"]}
                ours.append(hand_over(cluster, {"run": write, "outputs": ["file"]}, read, settle)[1])
                peak = agents_peak_mib(cluster)
        rate, plain_rate = (options.mebibytes / statistics.median(times) for times in (ours, plain))
        are_met.append(rate >= LEAST_SHARE_OF_TCP * plain_rate)
        print(
            f"{options.mebibytes} MiB {label}: {rate:.0f} MiB/s against {plain_rate:.0f} for plain TCP, which is "
            f"{rate / plain_rate:.0%} (target {LEAST_SHARE_OF_TCP:.0%}: {verdict(are_met[-1])}). "
            f"An agent's peak memory was {peak:.0f} MiB",
            flush=True,
        )
    return all(are_met)


def move_small_files(folder: Path, count: int, as_folder: bool) -> tuple[float, float]:
    """Returns the time of the transfer, and that of the whole run."""
    outputs = ["files/"] if as_folder else [f"files/{number}" for number in range(count)]
    write = f"mkdir -p files; for ((n = 0; n < {count}; n++)); do printf '%1000d' $n >files/$n; done"
    read = {"run": f"test $(ls files | wc -l) = {count}", "inputs": ["files/" if as_folder else "files/*"]}
    with ExitStack() as cleanup:
        cluster = Cluster(Path(tempfile.mkdtemp(dir=folder)), Layout(nodes=2), cleanup)
        run, taken = hand_over(cluster, {"run": write, "outputs": outputs}, read)
    return taken, seconds(run["submitted_at"], run["ended_at"])


def small(options: argparse.Namespace) -> bool:
    counts, are_met = (options.files // 10, options.files), []
    # Nothing is removed between the trials, since ext4 can be slow to make files just after it has removed many.
    with scratch_folder() as folder:
        results = {
            label: [[move_small_files(folder, count, as_folder) for count in counts] for _ in range(options.repeats)]
            for label, as_folder in (("in one folder", True), ("as separate outputs", False))
        }
    for label, trials in results.items():
        for column, what in enumerate(("the transfer", "the whole run")):
            few, many = (statistics.median(trial[row][column] for trial in trials) for row in (0, 1))
            are_met.append(many <= MOST_FOR_TEN_TIMES * few)
            print(
                f"{counts[1]} files {label}, {what}: {many:.2f} s against {few:.2f} s for {counts[0]}, which is "
                f"{many / few:.1f} times (target {MOST_FOR_TEN_TIMES}: {verdict(are_met[-1])})",
                flush=True,
            )
    return all(are_met)


def chains(size: int) -> dict[str, dict[str, Any]]:
    """Each chain's second step also reads one reference. A last task gathers a line from each. Parents come first."""

    def task(name: str, inputs: list[str], output_bytes: int) -> dict[str, Any]:
        read, write = 'cat /dev/null "${inputs[@]}" >/dev/null', f"head -c {output_bytes} <(yes {name}) >{name}"
        return {"run": f"{read}; {write}; sleep {STEP_SECONDS}", "inputs": inputs, "outputs": [name]}

    tasks = {"reference": task("reference", [], size)}
    for step in range(STEPS + 1):
        for chain in range(CHAINS):
            inputs = [f"step{step - 1}-{chain}"] * (step > 0) + ["reference"] * (step == 1)
            tasks[f"step{step}-{chain}"] = task(f"step{step}-{chain}", inputs, size if step < STEPS else 100)
    return tasks | {"gather": task("gather", [f"step{STEPS}-{chain}" for chain in range(CHAINS)], 100)}


def pinned_blindly(tasks: dict[str, dict[str, Any]], nodes: list[str], rng: random.Random) -> dict[str, dict[str, Any]]:
    """Gives each task in turn to the node that is free first, as if files took no time. Ties fall at random."""
    free_at, ends_at, pinned = dict.fromkeys(nodes, 0), dict[str, int](), {}
    for name, task in tasks.items():
        node = min(nodes, key=lambda node: (free_at[node], rng.random()))
        free_at[node] = ends_at[name] = max([free_at[node], *(ends_at[parent] for parent in task["inputs"])]) + 1
        pinned[name] = task | {"nodes": [node]}
    return pinned


def run_chains(options: argparse.Namespace, blind_seed: int | None) -> tuple[float, float]:
    """Returns the MiB that the nodes' links received, and the run's time. The cluster is new, and has no history."""
    with started(Layout(rate=options.rate)) as cluster:
        tasks = chains(options.step_mebibytes * MIB)
        if blind_seed is not None:
            tasks = pinned_blindly(tasks, [node.name for node in cluster.nodes], random.Random(blind_seed))
        run = cluster.run({"name": "chains", "defaults": {"memory": "64MiB"}, "tasks": tasks})
        return sum(node.received_bytes() for node in cluster.nodes) / MIB, seconds(run["submitted_at"], run["ended_at"])


def placement(options: argparse.Namespace) -> bool:
    trials = [(*run_chains(options, None), *run_chains(options, seed)) for seed in range(options.repeats)]
    moved, taken, blind_moved, blind_taken = (statistics.median(column) for column in zip(*trials, strict=True))
    moves_less, is_sooner = moved <= MOST_SHARE_OF_BYTES * blind_moved, taken < blind_taken
    print(
        f"{CHAINS} chains of {options.step_mebibytes} MiB files at {options.rate}: {moved:.0f} MiB moved against "
        f"{blind_moved:.0f} when blind, which is {moved / blind_moved:.0%} (target {MOST_SHARE_OF_BYTES:.0%}: "
        f"{verdict(moves_less)}), in {taken:.1f} s against {blind_taken:.1f} s (sooner: {verdict(is_sooner)})"
    )
    return bool(moves_less and is_sooner)


PARTS: dict[str, Callable[[argparse.Namespace], bool]] = {"large": large, "small": small, "placement": placement}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--mebibytes", type=int, default=1024, help="the size of the large file")
    parser.add_argument("--idle-memory", action="store_true", help="copy it into memory that has long been free")
    parser.add_argument("--files", type=int, default=10_000, help="the greater number of small files")
    parser.add_argument("--step-mebibytes", type=int, default=16, help="the size of each file in a chain")
    parser.add_argument("--rate", default="200mbit", help="the rate of the slow links")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}. Choose from: {', '.join(PARTS)}")
    require_machine()
    began = time.monotonic()
    are_met = [PARTS[name](options) for name in options.parts or PARTS]
    print(f"{BINARY} took {time.monotonic() - began:.0f} s in all")
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
