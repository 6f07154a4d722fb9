#!/usr/bin/env python3
"""Measures how fast a dataset is put and read, against Valkey with the same blocks and against tmpfs.

    HIGHWATER_TEST_BINARY=target/release/highwater benches/datasets.py [--mib N] [--rounds N] [--folder DIR]

It needs `valkey-server` or `redis-server` on the PATH, or `--server`. Three agents and three such servers listen on
loopback. Each side copies the same file into its store, and from there into a new file in `--folder`.

The Valkey client has a thread and a pipelined connection for each server. It sends with sendfile, receives into one
buffer, and gives its file all its space first. It checks nothing. Highwater's time is that of the whole command.

A `local` dataset is compared with a file in tmpfs twice: `data get` against `cp`, and a task's `dd` of `mem://NAME`
against its `dd` of that file. The script exits with 1 if it misses a target.
"""

import argparse
import filecmp
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

MIB = 2**20
BLOCK = 2 * MIB
NODES = 3
POLICIES = ["local", "round-robin", "buckets", "hash"]
LEAST_GAIN, LEAST_SHARE_OF_TMPFS = 1.5, 0.8
# The Valkey client asks for this many blocks ahead. More would only gather in the server's buffers.
PIPELINE = 4
START_SECONDS = 60
BINARY = os.path.abspath(os.environ.get("HIGHWATER_TEST_BINARY", "target/release/highwater"))

TIMED_READS = """
for file in "$inputs" "$PLAIN"; do
  began=$(date +%s.%N); dd if="$file" of=/dev/null bs=1M status=none; echo "$began $(date +%s.%N)"
done > reads
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"waited in vain until {what}")
        time.sleep(0.05)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def daemon(command: list[str], folder: Path, environment: dict[str, str] | None = None) -> Iterator[None]:
    with open(folder / "daemons.log", "a") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


class Highwater:
    def __init__(self, stack: ExitStack, folder: Path, size: int) -> None:
        self.folder, port = folder, free_port()
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("HIGHWATER_")}
        self.environment["HIGHWATER_CONFIG"] = "/dev/null"
        coordinator = [BINARY, "coordinator", "--state-dir=coordinator", f"--listen=127.0.0.1:{port}"]
        stack.enter_context(daemon(coordinator, folder, dict(self.environment)))
        wait_until(
            "the coordinator listens", lambda: is_listening(port) and (folder / "coordinator/agent.token").exists()
        )
        self.environment["HIGHWATER_COORDINATOR"] = f"http://127.0.0.1:{port}"
        for node in range(NODES):
            agent = [BINARY, "agent", f"--name=n{node}", f"--state-dir=n{node}", "--token-file=coordinator/agent.token"]
            agent += [f"--memory={size + 256 * MIB}B", f"--listen=127.0.0.1:{free_port()}"]
            stack.enter_context(daemon(agent, folder, dict(self.environment)))
        self.environment["HIGHWATER_TOKEN_FILE"] = str(folder / "coordinator/admin.token")
        wait_until("the agents have joined", lambda: len(json.loads(self.run("nodes", "--json"))["nodes"]) == NODES)

    def run(self, *arguments: str | Path) -> str:
        command = [BINARY, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed: {done.stdout}{done.stderr}")
        return done.stdout

    def read_in_task(self, plain: Path) -> list[float]:
        """Returns the seconds in which one task reads the dataset, and then the plain file."""
        task = {"run": TIMED_READS, "inputs": ["mem://bench"], "env": {"PLAIN": str(plain)}, "memory": "128MiB"}
        (self.folder / "read.json").write_text(json.dumps({"tasks": {"read": task}}))
        self.run("run", "read.json")
        times = [line.split() for line in (self.folder / "reads").read_text().splitlines()]
        return [float(ended) - float(began) for began, ended in times]


class Connection:
    """Speaks just enough of the protocol of Valkey and Redis."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def command(self, *words: str) -> None:
        self.socket.sendall(" ".join(words).encode() + b"\r\n")

    def receive_into(self, buffer: memoryview) -> None:
        while buffer:
            count = self.socket.recv_into(buffer, len(buffer), socket.MSG_WAITALL)
            if count == 0:
                sys.exit("the server hung up")
            buffer = buffer[count:]

    def expect(self, answer: bytes) -> None:
        received = bytearray(len(answer))
        self.receive_into(memoryview(received))
        if received != answer:
            sys.exit(f"the server answered {bytes(received)!r}, and not {answer!r}")


class Valkey:
    def __init__(self, stack: ExitStack, folder: Path, program: str, size: int) -> None:
        self.size, self.ports = size, [free_port() for _ in range(NODES)]
        for port in self.ports:
            server = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--appendonly", "no"]
            stack.enter_context(daemon(server, folder))
            wait_until(f"{program} listens", partial(is_listening, port))

    def on_each_server(self, work: Callable[[Connection, list[tuple[int, int]]], None]) -> None:
        """`work` gets the offset and the length of each block of its server."""
        blocks = [(offset, min(BLOCK, self.size - offset)) for offset in range(0, self.size, BLOCK)]

        def serve(position: int) -> None:
            connection = Connection(self.ports[position])
            with connection.socket:
                work(connection, blocks[position::NODES])

        with ThreadPoolExecutor(NODES) as threads:
            list(threads.map(serve, range(NODES)))

    def put(self, source: Path) -> None:
        def send(connection: Connection, blocks: list[tuple[int, int]]) -> None:
            with open(source, "rb") as file:
                for offset, length in blocks:
                    key = str(offset)
                    connection.socket.sendall(f"*3\r\n$3\r\nSET\r\n${len(key)}\r\n{key}\r\n${length}\r\n".encode())
                    connection.socket.sendfile(file, offset, length)
                    connection.socket.sendall(b"\r\n")
            connection.expect(b"+OK\r\n" * len(blocks))

        self.on_each_server(send)

    def get(self, target: Path) -> None:
        def receive(connection: Connection, blocks: list[tuple[int, int]]) -> None:
            buffer = memoryview(bytearray(BLOCK + 2))
            for offset, _ in blocks[:PIPELINE]:
                connection.command("GET", str(offset))
            for position, (offset, length) in enumerate(blocks):
                connection.expect(f"${length}\r\n".encode())
                connection.receive_into(buffer[: length + 2])
                if position + PIPELINE < len(blocks):
                    connection.command("GET", str(blocks[position + PIPELINE][0]))
                os.pwrite(file.fileno(), buffer[:length], offset)

        with open(target, "wb") as file:
            os.posix_fallocate(file.fileno(), 0, self.size)
            self.on_each_server(receive)

    def clear(self) -> None:
        """Gives the memory back to the system, as the removal of a dataset does."""

        def flush(connection: Connection, _blocks: list[tuple[int, int]]) -> None:
            connection.command("FLUSHALL", "SYNC")
            connection.command("MEMORY", "PURGE")
            connection.expect(b"+OK\r\n" * 2)

        self.on_each_server(flush)


def write_source(path: Path, size: int) -> None:
    """The file is synced, so that no side is timed while the disk takes it."""
    block = random.Random(1).randbytes(BLOCK)
    with open(path, "wb") as file:
        file.writelines(offset.to_bytes(8, "big") + block[8:] for offset in range(0, size, BLOCK))
        file.truncate(size)
        file.flush()
        os.fsync(file.fileno())


def measure(folder: Path, program: str, size: int, rounds: int) -> dict[str, float]:
    """Returns the median seconds of each job. The sides take turns, after a round that is not counted but is checked."""
    source, copy = folder / "source", folder / "copy"
    write_source(source, size)
    times: dict[str, list[float]] = defaultdict(list)

    def read(job: str, work: Callable[[], object]) -> None:
        times[job].append(timed(work))
        if len(times[job]) == 1 and not filecmp.cmp(source, copy, shallow=False):
            sys.exit(f"{job} gave other bytes")
        copy.unlink()

    with ExitStack() as stack:
        plain = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))) / "plain"
        highwater, valkey = Highwater(stack, folder, size), Valkey(stack, folder, program, size)
        shutil.copy(source, plain)
        for _ in range(1 + rounds):
            times["put valkey"].append(timed(partial(valkey.put, source)))
            read("get valkey", partial(valkey.get, copy))
            valkey.clear()
            read("cp", partial(subprocess.run, ["cp", plain, copy], check=True))
            for policy in POLICIES:
                put = partial(highwater.run, "data", "put", "bench", source, "--policy", policy)
                times[f"put {policy}"].append(timed(put))
                read(f"get {policy}", partial(highwater.run, "data", "get", "bench", copy))
                if policy == "local":
                    for job, seconds in zip(["dd dataset", "dd tmpfs"], highwater.read_in_task(plain), strict=True):
                        times[job].append(seconds)
                highwater.run("data", "remove", "bench")
    return {job: statistics.median(seconds[1:]) for job, seconds in times.items()}


def report(seconds: dict[str, float], size: int) -> bool:
    """Returns true if every target is met."""

    def compare(what: str, job: str, other: str, least: float) -> bool:
        ratio, rates = seconds[other] / seconds[job], [size / MIB / seconds[name] for name in (job, other)]
        verdict = "met" if ratio >= least else "MISSED"
        print(f"{what:40} {rates[0]:9.0f} {rates[1]:9.0f} {ratio:6.2f}  {least} {verdict}")
        return ratio >= least

    print(f"{'':40} {'MiB/s':>9} {'other':>9} {'ratio':>6}  target")
    verdicts = [
        compare(f"{verb} under {policy}, against Valkey", f"{verb} {policy}", f"{verb} valkey", LEAST_GAIN)
        for verb in ("put", "get")
        for policy in POLICIES
    ]
    verdicts.append(compare("get under local, against cp from tmpfs", "get local", "cp", LEAST_SHARE_OF_TMPFS))
    verdicts.append(compare("a task's read, against tmpfs", "dd dataset", "dd tmpfs", LEAST_SHARE_OF_TMPFS))
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mib", type=int, default=1024, help="the dataset's size")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where the file and its copies are [default: the temporary folder]")
    parser.add_argument("--server", default=shutil.which("valkey-server") or shutil.which("redis-server"))
    arguments = parser.parse_args()
    if not arguments.server:
        sys.exit("neither valkey-server nor redis-server is on the PATH. Install one, or name it with --server")
    size = arguments.mib * MIB
    print(subprocess.run([arguments.server, "--version"], capture_output=True, text=True, check=True).stdout, end="")
    print(
        f"{arguments.mib} MiB in blocks of {BLOCK // MIB} MiB, {os.cpu_count()} cpus, medians of {arguments.rounds} rounds"
    )
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        seconds = measure(Path(folder), os.path.abspath(arguments.server), size, arguments.rounds)
    sys.exit(0 if report(seconds, size) else 1)


if __name__ == "__main__":
    main()
