"""Takes the commands that Snakemake is about to start.

Snakemake builds the command of a `shell`, `script` or `wrapper` rule in `shell()`, with the prefix and suffix, conda,
containers, modules and thread variables, and has no way to ask for the result. So its own code runs the rule, and only
the last step, `Popen`, is replaced. Other threads and other executors start their processes as usual.
"""

import importlib
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

RunCommand = Callable[[Sequence[str], Mapping[str, str]], int]
"""Takes a command's words and its whole environment, and returns its exit status as `Popen.wait` would."""

_this_thread = threading.local()


def install() -> None:
    module = importlib.import_module("snakemake.shell")
    if not hasattr(module, "sp"):
        raise WorkflowError(
            "This version of Snakemake starts commands in a way that Highwater does not know. "
            "Upgrade Highwater, or install a version of Snakemake that its manual names."
        )
    vars(module)["sp"] = _Subprocess()


@contextmanager
def commands_go_to(run: RunCommand) -> Iterator[None]:
    _this_thread.run = run
    try:
        yield
    finally:
        _this_thread.run = None


class _Subprocess:
    """Stands for the module `subprocess` in `snakemake.shell`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    def Popen(self, command: str, **options: Any) -> object:
        run = getattr(_this_thread, "run", None)
        # Snakemake reads the output of its own brief questions, such as which Python an environment has.
        if run is None or options.get("stdout") == subprocess.PIPE:
            return subprocess.Popen(command, **options)
        return _EndedProcess(run([options.get("executable") or "/bin/sh", "-c", command], options["env"]))


class _EndedProcess:
    def __init__(self, exit_status: int) -> None:
        self._exit_status = exit_status

    def wait(self) -> int:
        return self._exit_status

    def terminate(self) -> None:
        """Does nothing, as for any process that has ended."""

    kill = terminate
