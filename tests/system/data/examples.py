"""Runs the examples on three nodes that share no folder, and compares their files with those of `highwater run`.

    tests/system/data/run [--rounds N] [--seed N] [EXAMPLE...]

The first round kills nothing. Each further round starts a new cluster, submits the examples side by side with
`submit --upload --wait`, and kills one node, with its agent, launcher and tasks. The round's seed chooses the node, and
how far the runs have got by then. It needs root, bubblewrap and iproute2, and takes HIGHWATER_TEST_BINARY in place of
target/release/highwater.

The two Spark examples are left out. They keep their files outside their own folder, and need Spark.
"""

import argparse
import gzip
import hashlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from hosts import BINARY, PROJECT, Cluster, Fault, Host, Layout, require_machine, scratch_folder, started, wait_until

SOURCE = PROJECT / "examples"
EXAMPLES = {path.stem: path.relative_to(SOURCE) for path in sorted(SOURCE.glob("*.yaml"))} | {
    "cohort": Path("cohort/cohort.yaml")
}
# Each of these takes more cpu time than all the others together.
SLOW = {"words", "cohort"}
# These files hold their lines in a random order by design.
SHUFFLED = re.compile(r"(split|tune)\.out/numbers\.txt(\.gz)?|variants\.out/\w+/(reads|trimmed)\.txt")
ENDED = ("succeeded", "failed", "cancelled", "skipped")


@dataclass(frozen=True)
class Expected:
    """What an example gives on one machine."""

    files: dict[str, str]
    tasks: int


def copy_examples(to: Path) -> Path:
    shutil.copytree(SOURCE, to, ignore=shutil.ignore_patterns("*.out", ".highwater*", "data", "results", "work"))
    # The hosts reach no package server, so the cohort uses the system's Python, in the way that its comment describes.
    cohort = to / EXAMPLES["cohort"]
    cohort.write_text(re.sub(r"^defaults:\n(  .*\n)+", "", cohort.read_text(), flags=re.MULTILINE))
    return to


def read(path: Path) -> bytes:
    """A gzip file is unpacked, since it holds a time, and its parts depend on the number of cpus."""
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def describe_files(project: Path) -> dict[str, str]:
    files = {}
    for path in project.rglob("*"):
        name = path.relative_to(project).as_posix()
        if path.is_dir() or any(part.startswith(".highwater") for part in path.relative_to(project).parts):
            continue
        content = b"\n".join(sorted(read(path).split(b"\n"))) if SHUFFLED.fullmatch(name) else read(path)
        form = "link" if path.is_symlink() else "program" if os.access(path, os.X_OK) else "file"
        files[name] = f"a {form} of {len(content)} bytes with the hash {hashlib.sha256(content).hexdigest()[:16]}"
    return files


def mixed_versions(project: Path) -> list[str]:
    """A shuffled file that is made again comes out differently. What was made from it must follow the new one."""
    derived: list[tuple[Path, bytes]] = []
    for numbers in project.glob("split.out/numbers.txt"):
        derived.append((numbers.with_suffix(".txt.gz"), read(numbers)))
    for reads in project.glob("variants.out/*/reads.txt"):
        good = [line for line in read(reads).splitlines(keepends=True) if int(line.split()[3]) >= 20]
        derived.append((reads.with_name("trimmed.txt"), b"".join(good)))
    stale = [path for path, content in derived if path.exists() and read(path) != content]
    return [f"{path.relative_to(project)} was made from another version of its input" for path in stale]


def differences(project: Path, expected: Expected) -> list[str]:
    found, wanted = describe_files(project), expected.files
    different = [name for name in sorted(found | wanted) if found.get(name) != wanted.get(name)]
    faults = [
        f"{name} is {found.get(name, 'missing')}, and should be {wanted.get(name, 'absent')}" for name in different
    ]
    return faults[:5] + mixed_versions(project)


def run_on_one_machine(name: str) -> Expected:
    with scratch_folder() as folder:
        laptop = Host(folder / "laptop", "127.0.0.1")
        try:
            project = copy_examples(laptop.folder / name)
            run = json.loads(laptop.run(BINARY, "run", EXAMPLES[name], "--json", folder=project))
        finally:
            laptop.kill()
        return Expected(describe_files(project), run["counts"]["total"])


def progress(cluster: Cluster, expected: dict[str, Expected]) -> float:
    """Returns the share of its tasks that an example has ended, on average."""
    shares = [
        1 if run["ended_at"] else min(1, sum(run["counts"][state] for state in ENDED) / expected[run["name"]].tasks)
        for run in cluster.request("runs")["runs"]
    ]
    return float(sum(shares)) / len(expected)


def kill_a_node(cluster: Cluster, rng: random.Random, has_reached: Callable[[float], bool]) -> str:
    node, share, delay = rng.choice(cluster.nodes), rng.random(), rng.uniform(0, 0.1)
    wait_until("the runs make progress", lambda: has_reached(share), interval=0.1)
    time.sleep(delay)
    node.kill()
    return f"{node.name} killed at {share:.0%}"


def play_round(expected: dict[str, Expected], seed: int | None, options: argparse.Namespace) -> str:
    """Without a seed, no node is killed. It returns a line about the round."""
    with started(Layout(lease=options.lease), options.keep) as cluster:
        user, began = cluster.user, time.monotonic()
        commands: dict[str, subprocess.Popen[bytes]] = {}
        for name in expected:
            project = copy_examples(user.folder / name)
            commands[name] = user.start(
                f"{name}.log", BINARY, "submit", EXAMPLES[name], "--upload", "--wait", folder=project
            )

        def have_ended() -> bool:
            return all(command.poll() is not None for command in commands.values())

        killed = "no node killed"
        if seed is not None:
            rng = random.Random(f"round {seed}")
            killed = kill_a_node(cluster, rng, lambda share: have_ended() or progress(cluster, expected) >= share)
            killed += f", with {sum(command.poll() is None for command in commands.values())} examples under way"
        # The request fails if the coordinator has, which the commands would wait out for ever.
        wait_until("all runs have ended", lambda: have_ended() or not cluster.request("nodes"), interval=0.5)
        faults = []
        for name, command in commands.items():
            if command.returncode != 0:
                said = (user.folder / f"{name}.log").read_text()[-1500:]
                faults.append(f"{name} exited with {command.returncode}:\n{said}")
            else:
                faults += [f"{name}: {fault}" for fault in differences(user.folder / name, expected[name])]
        if faults:
            raise Fault("\n".join([killed, *faults]))
        fetched = sum(node.get("fetched_bytes", 0) for node in cluster.request("nodes")["nodes"])
        return f"{killed}. The nodes fetched {fetched / 2**20:.1f} MiB, and all took {time.monotonic() - began:.1f} s"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="*", metavar="EXAMPLE", help=f"some of: {', '.join(EXAMPLES)}")
    parser.add_argument("--rounds", type=int, default=100, help="the rounds in which a node is killed")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the first such round")
    parser.add_argument("--jobs", type=int, default=2, help="the rounds that run side by side")
    parser.add_argument("--slow-every", type=int, default=10, metavar="N", help="words and cohort join each Nth round")
    parser.add_argument("--lease", default="3s")
    parser.add_argument("--keep", action="store_true", help="keep the folders of a round that fails")
    options = parser.parse_args()
    if unknown := set(options.examples) - set(EXAMPLES):
        parser.error(f"there is no example {unknown.pop()}")
    return options


def main() -> int:
    options = parse_options()
    require_machine()
    names = options.examples or list(EXAMPLES)
    passed, failed = Counter[str](), list[int]()

    def report_round(seed: int | None) -> None:
        has_all = seed is None or options.examples or seed % options.slow_every == 0
        chosen = {name: expected[name] for name in names if has_all or name not in SLOW}
        try:
            print(f"round {seed or 0}: {play_round(chosen, seed, options)}", flush=True)
            passed.update(list(chosen) if seed is not None else [])
        except (Fault, ConnectionError) as fault:
            print(f"round {seed or 0} FAILED: {fault}", flush=True)
            failed.append(seed or 0)

    with ThreadPoolExecutor(options.jobs) as pool:
        expected = dict(zip(names, pool.map(run_on_one_machine, names), strict=True))
        list(pool.map(report_round, [None, *range(options.seed, options.seed + options.rounds)]))
    print("The same files after a kill:", ", ".join(f"{name} {passed[name]} times" for name in names))
    if failed:
        print("These rounds failed:", *sorted(failed))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
