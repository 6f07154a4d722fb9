#!/usr/bin/env python3
"""Compares two builds on a pipeline of sort, xz, Python and Java that reads much from disk, on a node that is full.

    benches/full_node.py OLD_BINARY NEW_BINARY

All memory is learned. The node offers more cpus than it can use, so memory limits what runs at once, and the files
do not fit in it. Before each run they are dropped from the page cache. Each build first runs once to learn, and the two
then take turns. Every run must give the same results. It needs a JDK, 1 GiB of disk and under three minutes.
"""

import argparse
import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

MIB = 2**20
NODE_CPUS = 16
KINDS = ["sort", "pack", "look_up", "count"]

# Each task notes what it has read from disk.
WORKFLOW = """
name: full-node
tasks:
  sort:
    foreach: { glob: "in/*.txt" }
    run: |
      LC_ALL=C sort --buffer-size 96M --temporary-directory . "$item" >"out/$item.sorted" &&
      grep ^read_bytes /proc/$$/io >>read/sort
    inputs: ["{{ item }}"]
    outputs: ["out/{{ item }}.sorted"]
  pack:
    foreach: { each: sort }
    run: |
      head -c 8M "out/$item.sorted" | xz -T1 --lzma2=preset=0,dict=12MiB >"out/$item.xz" &&
      grep ^read_bytes /proc/$$/io >>read/pack
    inputs: ["out/{{ item }}.sorted"]
    outputs: ["out/{{ item }}.xz"]
  look_up:
    foreach: { glob: "in/*.txt" }
    run: |
      "$PYTHON" look_up.py "$item" >"out/$item.found" &&
      grep ^read_bytes /proc/$$/io >>read/look_up
    inputs: ["{{ item }}"]
    outputs: ["out/{{ item }}.found"]
  count:
    foreach: { each: sort }
    run: |
      java -cp . Count "$item" "out/$item.sorted" >"out/$item.counts" &&
      grep ^read_bytes /proc/$$/io >>read/count
    inputs: ["{{ item }}", "out/{{ item }}.sorted"]
    outputs: ["out/{{ item }}.counts"]
"""

# It builds an index in one pass, and then reads lines at random, which is slow unless the file stays in the page cache.
LOOK_UP = """
import random, sys, zlib
with open(sys.argv[1], "rb", buffering=65536) as file:
    offsets, position = {}, 0
    for line in file:
        offsets[line[:16]] = position
        position += len(line)
keys, total = list(offsets), 0
with open(sys.argv[1], "rb", buffering=0) as file:
    for key in random.Random(1).choices(keys, k=100_000):
        file.seek(offsets[key])
        total = zlib.crc32(file.read(64), total)
print(len(keys), total)
"""

COUNT = """
import java.nio.file.*;
import java.util.*;

public class Count {
    public static void main(String[] files) throws Exception {
        Map<String, Integer> counts = new HashMap<>();
        for (String file : files) {
            try (var lines = Files.lines(Path.of(file))) {
                lines.forEach(line -> counts.merge(line.substring(0, 16), 1, Integer::sum));
            }
        }
        System.out.println(counts.size() + " " + counts.hashCode());
    }
}
"""


@dataclass
class Measured:
    seconds: float
    at_once: float
    lost: float
    """The share of all attempts' time that went to those that did not succeed."""
    read_mib: list[float]
    """What the successful attempts of each kind read from disk."""
    digest: str


def write_inputs(folder: Path, files: int) -> None:
    """Writes files of 65 to 80 MiB, whose lines have a random key and some words.

    A node hashes an input of up to 64 MiB before its task starts, so the task would find a smaller file in the cache.
    """
    source = random.Random(1)
    words = ["".join(source.choices("etaoinshrdlu", k=source.randint(3, 9))) for _ in range(500)]
    texts = [" ".join(source.choices(words, k=40)) for _ in range(5000)]
    (folder / "in").mkdir()
    for number in range(files):
        with (folder / "in" / f"{number}.txt").open("w") as file:
            size = source.randint(65, 80) * MIB
            while file.tell() < size:
                file.writelines(f"{source.getrandbits(64):016x} {text}\n" for text in source.choices(texts, k=1000))


def drop_from_cache(folder: Path) -> None:
    for path in folder.glob("in/*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def take_read_mib(folder: Path, kind: str) -> float:
    path = folder / "read" / kind
    total = sum(int(line.split()[1]) for line in path.read_text().splitlines())
    path.unlink()
    return total / MIB


def take_results(folder: Path) -> str:
    """Returns a digest of a run's results, and removes them."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("out/in/*")):
        digest.update(path.name.encode() + path.read_bytes())
        path.unlink()
    return digest.hexdigest()


def run(binary: Path, folder: Path, state: Path, memory_mib: int) -> Measured:
    settings = {"STATE_DIR": state, "CONFIG": "/dev/null", "NODE_MEMORY": f"{memory_mib}MiB", "NODE_CPUS": NODE_CPUS}
    env = os.environ | {f"HIGHWATER_{name}": str(value) for name, value in settings.items()}
    drop_from_cache(folder)
    command = [str(binary), "run", "flow.yaml", "--json"]
    done = subprocess.run(command, cwd=folder, env=env | {"PYTHON": sys.executable}, capture_output=True, check=False)
    while (state / "server.json").exists():
        time.sleep(0.05)
    if done.returncode:
        sys.exit(f"{binary} failed: {done.stderr.decode()[-2000:]}")
    attempts = [attempt for task in json.loads(done.stdout)["tasks"].values() for attempt in task["attempts"]]
    if attempts[0]["enforcement"] == "watchdog":
        sys.exit("There is no cgroup here, so nothing would limit the page cache. See docs/memory.md")
    starts, ends = (
        [datetime.fromisoformat(attempt[key]).timestamp() for attempt in attempts] for key in ("started_at", "ended_at")
    )
    lengths = [end - start for start, end in zip(starts, ends, strict=True)]
    lost = sum(length for length, it in zip(lengths, attempts, strict=True) if it["outcome"] != "succeeded")
    seconds, read_mib = max(ends) - min(starts), [take_read_mib(folder, kind) for kind in KINDS]
    return Measured(seconds, sum(lengths) / seconds, lost / sum(lengths), read_mib, take_results(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="the rounds after the one that is learned from")
    parser.add_argument("--files", type=int, default=5)
    parser.add_argument("--memory-mib", type=int, default=384, help="the node's memory")
    parser.add_argument("--folder", default="/var/tmp", help="where to work, which must be on a disk")
    options = parser.parse_args()
    binaries = {"old": options.old.resolve(), "new": options.new.resolve()}

    with tempfile.TemporaryDirectory(prefix="highwater-full-node-", dir=options.folder) as name:
        folder = Path(name)
        for file, text in {"flow.yaml": WORKFLOW, "look_up.py": LOOK_UP, "Count.java": COUNT}.items():
            (folder / file).write_text(text)
        subprocess.run(["javac", "Count.java"], cwd=folder, check=True)
        write_inputs(folder, options.files)
        (folder / "read").mkdir()
        input_mib = sum(path.stat().st_size for path in folder.glob("in/*")) / MIB
        print(f"{input_mib:.0f} MiB of input, on a node of {options.memory_mib} MiB and {NODE_CPUS} cpus")
        print("round  build  seconds  at once   lost  MiB read by " + ", ".join(KINDS))
        ratios, digests = [], set()
        for number in range(options.rounds + 1):
            seconds = {}
            # Neither build always goes first.
            for build in sorted(binaries, reverse=number % 2 == 0):
                it = run(binaries[build], folder, folder / f"state-{build}", options.memory_mib)
                figures = f"{it.seconds:7.1f}  {it.at_once:7.1f}  {it.lost:5.1%}"
                read = "".join(f"{mib:7.0f}" for mib in it.read_mib)
                print(f"{number or 'learn':>5}  {build:>5}  {figures}  {read}", flush=True)
                seconds[build] = it.seconds
                digests.add(it.digest)
            ratios.append(seconds["new"] / seconds["old"])
    if len(digests) > 1:
        sys.exit("The runs gave different results.")
    first, *later = ratios
    spread = f"{min(later):.2f} to {max(later):.2f}"
    print(f"New over old: {statistics.median(later):.2f} ({spread}). First run: {first:.2f}")


if __name__ == "__main__":
    main()
