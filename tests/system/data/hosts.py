"""A cluster on one machine whose coordinator, nodes and user share no folder and no network interface.

Each host has its own mount, network and process namespaces. It sees the system's programs, its own folder and its own
/dev/shm. The hosts are joined by a bridge inside the coordinator's namespace, so nothing reaches the machine's network.
This needs root, util-linux and iproute2. Whenever this program ends, all processes on its hosts end with it.
"""

import ctypes
import http.client
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

Made = TypeVar("Made")

PROJECT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("HIGHWATER_TEST_BINARY", PROJECT / "target/release/highwater")).resolve()
# The system's own programs come first, since a version manager's wrapper can cost more than a small task.
PATH = f"/usr/bin:/bin:/usr/sbin:/sbin:{os.environ.get('PATH', '')}"
# These addresses are reserved for examples, and exist only inside the namespaces.
NETWORK = "192.0.2"
COORDINATOR_PORT = 7420
HANG_SECONDS = 900
CLONE_NEWNET = 0x40000000

# The first process of a host. It hides the other hosts' folders, and ends when its stdin is closed.
BOOT = """
exec 3<"$1"
mount -t tmpfs none "$(dirname "$1")"
mkdir "$1"
mount --no-canonicalize --bind /proc/self/fd/3 "$1"
exec 3<&-
mount -t tmpfs none /dev/shm
ip link set lo up
echo ready
read -r _
"""


class Fault(Exception):
    """Highwater did not do what it should."""


def require_machine() -> None:
    if os.geteuid() != 0:
        sys.exit("this needs root, to make namespaces")
    for program in ("unshare", "nsenter", "ip", "tc", str(BINARY)):
        if not shutil.which(program, path=PATH):
            sys.exit(f"{program} is missing")


def wait_until(what: str, is_so: Callable[[], bool], interval: float = 0.05) -> None:
    deadline = time.monotonic() + HANG_SECONDS
    while not is_so():
        if time.monotonic() > deadline:
            raise Fault(f"waited in vain until {what}")
        time.sleep(interval)


class Host:
    def __init__(self, folder: Path, address: str, network_of: "Host | None" = None) -> None:
        self.name, self.folder, self.address = folder.name, folder, address
        (folder / "tmp").mkdir(parents=True)
        self.environment = {
            "PATH": PATH,
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "HIGHWATER_CONFIG": "/dev/null",
            # A host that is killed could not remove its cgroups.
            "HIGHWATER_ENFORCEMENT": "watchdog",
            "HIGHWATER_LOG": os.environ.get("HIGHWATER_LOG", "info"),
        }
        network = ["nsenter", f"--net={network_of.namespace('net')}", "unshare"] if network_of else ["unshare", "--net"]
        self._first = subprocess.Popen(
            [*network, "--mount", "--pid", "--fork", "--mount-proc", "bash", "-ec", BOOT, "boot", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
        )
        self._started: list[subprocess.Popen[bytes]] = []
        if self._first.stdout is None or self._first.stdout.readline() != b"ready\n":
            sys.exit(f"cannot make the namespaces of {self.name}")

    def namespace(self, kind: str) -> str:
        return f"/proc/{self._first.pid}/ns/{kind}"

    def _entering(self, command: Sequence[str | Path], folder: Path | None) -> list[str | Path]:
        spaces = {"net": "net", "mount": "mnt", "pid": "pid_for_children"}
        flags = [f"--{flag}={self.namespace(kind)}" for flag, kind in spaces.items()]
        return ["nsenter", *flags, "env", "--chdir", folder or self.folder, *command]

    def run(self, *command: str | Path, folder: Path | None = None) -> str:
        """Runs a command that must succeed, and returns its stdout."""
        words = " ".join(map(str, command))[:300]
        try:
            done = subprocess.run(
                self._entering(command, folder),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=HANG_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise Fault(f"`{words}` hangs") from None
        if done.returncode != 0:
            raise Fault(f"`{words}` exited with {done.returncode}:\n{done.stderr[-2000:]}{done.stdout[-2000:]}")
        return done.stdout

    def start(self, log: str, *command: str | Path, folder: Path | None = None) -> subprocess.Popen[bytes]:
        with (self.folder / log).open("ab") as file:
            process = subprocess.Popen(
                self._entering(command, folder),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        self._started.append(process)
        return process

    def in_network(self, make: Callable[[], Made]) -> Made:
        """Calls `make` on a thread in this host's network. A socket that it makes stays in that network."""

        def enter_and_make() -> Made:
            with open(self.namespace("net"), "rb") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                    raise OSError(ctypes.get_errno(), f"cannot enter the network of {self.name}")
            return make()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_make).result()

    def received_bytes(self) -> int:
        """Returns the kernel's count for the host's link."""
        lines = Path(f"/proc/{self._first.pid}/net/dev").read_text().splitlines()
        return next(int(line.split(":")[1].split()[0]) for line in lines if line.strip().startswith("eth0:"))

    def kill(self) -> None:
        """Has the kernel kill all of the host's processes at once."""
        self._first.communicate()
        for process in self._started:
            process.wait()


@dataclass(frozen=True)
class Layout:
    nodes: int = 3
    cpus: int = 1
    memory: str = "1GiB"
    lease: str = "30s"
    # The rate of each node's link in each direction, as `tc` writes it.
    rate: str | None = None
    # All hosts use one loopback interface, and so no TLS. They still share no folder.
    on_loopback: bool = False
    # The bridge drops all packets from one node to another, as a firewall would.
    isolates_nodes: bool = False


class Cluster:
    def __init__(self, folder: Path, layout: Layout, cleanup: ExitStack) -> None:
        self.folder, self.layout, self._cleanup = folder, layout, cleanup
        self.head = Host(folder / "head", "127.0.0.1" if layout.on_loopback else f"{NETWORK}.1")
        cleanup.callback(self.head.kill)
        if not layout.on_loopback:
            bridge = f"ip link add name switch up type bridge; ip address add {self.head.address}/24 dev switch"
            self.head.run("sh", "-ec", bridge)
        self.url = f"{'http' if layout.on_loopback else 'https'}://{self.head.address}:{COORDINATOR_PORT}"
        self._state = self.head.folder / "state"
        flags = [f"--listen={self.head.address}:{COORDINATOR_PORT}", f"--lease={layout.lease}"]
        self._daemons = [self.head.start("log", BINARY, "coordinator", "--state-dir=state", *flags)]
        self._await("the coordinator answers", lambda: self.request("nodes") is not None)
        self.user = self._add_host("user", 2, "admin.token")
        self.nodes = [self._add_node(number) for number in range(1, layout.nodes + 1)]
        self._await("all nodes are up", lambda: len(self.request("nodes")["nodes"]) == layout.nodes)

    def _await(self, what: str, is_so: Callable[[], bool]) -> None:
        def is_so_yet() -> bool:
            if any(daemon.poll() is not None for daemon in self._daemons):
                raise Fault(f"a daemon has ended:\n{self.logs()}")
            try:
                return is_so()
            except (FileNotFoundError, ConnectionError):
                return False

        wait_until(what, is_so_yet)

    def _add_host(self, name: str, number: int, token: str) -> Host:
        if self.layout.on_loopback:
            host = Host(self.folder / name, self.head.address, network_of=self.head)
        else:
            host = Host(self.folder / name, f"{NETWORK}.{number}")
        self._cleanup.callback(host.kill)
        if not self.layout.on_loopback:
            pair = ["name", name, "up", "master", "switch", "type", "veth", "peer", "name", "eth0"]
            self._configure(self.head, "ip", "link", "add", *pair, "netns", host.namespace("net"))
            host.run("sh", "-ec", f"ip address add {host.address}/24 dev eth0; ip link set dev eth0 up")
            shutil.copy(self._state / "ca.crt", host.folder)
        shutil.copy(self._state / token, host.folder)
        host.environment |= {"HIGHWATER_COORDINATOR": self.url, "HIGHWATER_TOKEN_FILE": str(host.folder / token)}
        return host

    def _configure(self, host: Host, *command: str) -> None:
        """Runs a command in a host's network alone, where it still sees the namespaces of the other hosts."""
        subprocess.run(["nsenter", f"--net={host.namespace('net')}", *command], env={"PATH": PATH}, check=True)

    def _add_node(self, number: int) -> Host:
        layout, node = self.layout, self._add_host(f"n{number}", 10 + number, "agent.token")
        if layout.isolates_nodes:
            self._configure(self.head, "ip", "link", "set", "dev", node.name, "type", "bridge_slave", "isolated", "on")
        if layout.rate:
            limit = ["root", "tbf", "rate", layout.rate, "burst", "256kb", "latency", "50ms"]
            self._configure(self.head, "tc", "qdisc", "add", "dev", node.name, *limit)
            self._configure(node, "tc", "qdisc", "add", "dev", "eth0", *limit)
        flags = [f"--name={node.name}", f"--cpus={layout.cpus}", f"--memory={layout.memory}", "--listen=127.0.0.1:0"]
        self._daemons.append(node.start("log", BINARY, "agent", "--state-dir=state", *flags))
        return node

    def request(self, route: str, body: Any = None) -> Any:
        """Returns the JSON of a route under /api/v1. With a body, the request is a POST."""
        headers = {"Authorization": f"Bearer {(self._state / 'admin.token').read_text().strip()}"}
        address = (self.head.address, COORDINATOR_PORT)
        connection = http.client.HTTPConnection(*address)
        context = None if self.layout.on_loopback else ssl.create_default_context(cafile=self._state / "ca.crt")
        stream = self.head.in_network(lambda: socket.create_connection(address, HANG_SECONDS))
        connection.sock = context.wrap_socket(stream, server_hostname=self.head.address) if context else stream
        try:
            connection.request("POST" if body else "GET", f"/api/v1/{route}", body and json.dumps(body), headers)
            response = connection.getresponse()
            if response.status >= http.HTTPStatus.BAD_REQUEST:
                raise Fault(f"{route} answered {response.status}: {response.read().decode()}\n{self.logs()}")
            return json.load(response)
        finally:
            connection.close()

    def run(self, workflow: dict[str, Any]) -> Any:
        """Runs a workflow without a `workdir`, which must succeed, and returns the run. Its files stay on the nodes."""
        run = self.request("runs", workflow)["id"]
        return json.loads(self.user.run(BINARY, "status", run, "--watch", "--json"))

    def logs(self) -> str:
        return "".join(f"--- {log.parent.name}\n{log.read_text()[-3000:]}" for log in sorted(self.folder.glob("*/log")))


@contextmanager
def scratch_folder(keep_after_fault: bool = False) -> Iterator[Path]:
    # /tmp may be a tmpfs, where files would count as their tasks' memory.
    folder = Path(tempfile.mkdtemp(prefix="highwater-hosts-", dir="/var/tmp"))
    is_kept = False
    try:
        yield folder
    except Fault as fault:
        is_kept = keep_after_fault
        if is_kept:
            raise Fault(f"{fault}\nThe hosts' folders are in {folder}") from None
        raise
    finally:
        if not is_kept:
            shutil.rmtree(folder)


@contextmanager
def started(layout: Layout, keep_after_fault: bool = False) -> Iterator[Cluster]:
    with scratch_folder(keep_after_fault) as folder, ExitStack() as cleanup:
        yield Cluster(folder, layout, cleanup)
