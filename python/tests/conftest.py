"""Gives each test a folder and a local server of its own.

The tests use the program that `$HIGHWATER_BINARY` names, or else the one that the package finds.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

import highwater

TIMEOUT_S = 180

# A shell starts a background job with SIGINT ignored, and the engines that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def eventually(condition, what="the condition holds"):
    """Waits until the condition gives something true, and returns that."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"it never happened that {what}"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Machine:
    """A test's surroundings. `work` is its current folder, and `os.environ` has its settings."""

    eventually = staticmethod(eventually)
    is_alive = staticmethod(is_alive)

    def __init__(self, root):
        self.root = root
        self.work = root / "work"
        self.state = root / "state"
        self.work.mkdir()
        self._started = []

    def write(self, name, text):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def read(self, name):
        return (self.work / name).read_text()

    def await_pid(self, name):
        """Waits until a job has written a process id and a newline to the file, and returns that id."""
        eventually(lambda: (self.work / name).exists() and self.read(name).endswith("\n"), f"{name} holds a pid")
        return int(self.read(name))

    def run(self, *argv, check=True, **options):
        """Runs a program to its end, and returns its `CompletedProcess` with text in `stdout` and `stderr`."""
        options = {"stdin": subprocess.DEVNULL, "timeout": TIMEOUT_S} | options
        done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
        assert not check or done.returncode == 0, f"{argv} gave {done.returncode}:\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, *argv, **options):
        """Starts a program in its own process group. It is ended with the test."""
        process = subprocess.Popen(argv, **{"stdin": subprocess.DEVNULL, "start_new_session": True} | options)
        self._started.append(process)
        return process

    def json(self, *arguments):
        """Returns what a `highwater` command prints with `--json`."""
        return json.loads(self.run(highwater.binary(), *arguments, "--json", check=False).stdout)

    def assert_interrupt_ends_the_job(self, engine):
        """Interrupts an engine once its job has written the file `pid`. The engine's stderr must be a pipe."""
        pid = self.await_pid("pid")
        os.killpg(engine.pid, signal.SIGINT)
        said = engine.communicate()[1]
        assert "Traceback" not in said and "equested" in said
        assert not is_alive(pid)
        assert self.json("status", "last")["state"] == "cancelled"

    def server(self):
        """Returns the process id of the local server, if it is running."""
        with suppress(FileNotFoundError, ProcessLookupError):
            pid = json.loads((self.state / "server.json").read_text())["pid"]
            if os.fsencode(self.state) in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
        return None

    def stop(self):
        for process in reversed(self._started):
            process.terminate()
            process.wait(TIMEOUT_S)
        if pid := self.server():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            eventually(lambda: not is_alive(pid), "the server has left")


class Cluster:
    """A coordinator and one agent on loopback. `target` and `url` say how to reach it."""

    def __init__(self, machine):
        self._machine = machine
        self._state = machine.root / "coordinator"
        self._coordinator = None
        self.url = self._start_coordinator("127.0.0.1:0")
        self.token_file = self._state / "admin.token"
        self.target = highwater.Target(coordinator=self.url, token_file=self.token_file)
        machine.start(
            *[highwater.binary(), "agent", "--coordinator", self.url, "--name", "n1", "--listen", "127.0.0.1:0"],
            *["--token-file", self._state / "agent.token", "--state-dir", machine.root / "agent"],
        )
        client = highwater.Client(self.target)
        eventually(lambda: client.request("GET", ["nodes"])["nodes"], "the agent has joined")

    def restart_coordinator(self):
        """Kills the coordinator, and starts another at the same address."""
        self._coordinator.kill()
        self._coordinator.wait()
        (self._state / "server.json").unlink()
        self._start_coordinator(self.url.removeprefix("http://"))

    def _start_coordinator(self, address):
        arguments = ["coordinator", "--state-dir", self._state, "--listen", address]
        self._coordinator = self._machine.start(highwater.binary(), *arguments)
        announcement = self._state / "server.json"
        eventually(announcement.exists, "the coordinator listens")
        return json.loads(announcement.read_text())["url"]


@pytest.fixture
def machine(monkeypatch):
    """A local server of 1 GiB and 8 cpus, which starts when it is first used."""
    binary = highwater.binary()
    for name in [name for name in os.environ if name.startswith("HIGHWATER_")]:
        monkeypatch.delenv(name)
    # /tmp may be a tmpfs, where a job's files would count as memory that it needs.
    with tempfile.TemporaryDirectory(prefix="highwater-test-", dir="/var/tmp") as root:
        machine = Machine(Path(root))
        settings = {
            "HIGHWATER_BINARY": binary,
            "HIGHWATER_STATE_DIR": machine.state,
            "HIGHWATER_CONFIG": os.devnull,
            "HIGHWATER_NODE_MEMORY": "1GiB",
            "HIGHWATER_NODE_CPUS": 8,
            "XDG_CACHE_HOME": machine.root / "cache",
            "XDG_CONFIG_HOME": machine.root / "config",
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            # Engines that a test starts import the same code as the test, whatever their folder.
            "PYTHONPATH": Path(highwater.__file__).absolute().parents[1],
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(machine.work)
        try:
            yield machine
        finally:
            machine.stop()


@pytest.fixture
def cluster(machine):
    return Cluster(machine)
