"""Runs the `highwater` program, which reads the user's settings and starts the local server."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from highwater.connection import Connection
from highwater.errors import HighwaterError, Refused, Unreachable
from highwater.packaged import binary

StrPath = str | os.PathLike[str]

_ERROR_PREFIX = re.compile(r"^error: ", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Target:
    """Which coordinator to use. What is left out comes from the variables and the settings file, as for a command."""

    coordinator: str | None = None
    token_file: StrPath | None = None
    ca_file: StrPath | None = None
    plain_http: bool = False
    state_dir: StrPath | None = None

    def flags(self) -> list[str]:
        return flags(
            coordinator=self.coordinator,
            token_file=self.token_file,
            ca_file=self.ca_file,
            plain_http=self.plain_http,
            state_dir=self.state_dir,
        )

    def connect(self) -> Connection:
        """Finds the coordinator, and starts the local server if that is the target and is not running."""
        return Connection(json_of(["address", "--json", *self.flags()]))


def flags(**values: StrPath | float | None) -> list[str]:
    """Turns keywords into a command's flags. It leaves out `None` and `False`."""
    words = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words.append(f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}")
    return words


def json_of(arguments: Sequence[str]) -> Any:
    """Runs a command to its end, and returns the JSON that it printed."""
    try:
        done = subprocess.run([binary(), *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise HighwaterError(f"cannot run {binary()}: {error}") from error
    if done.returncode != 0:
        raise failure(done.returncode, done.stderr.decode(errors="replace"))
    return json.loads(done.stdout)


def starts_error(line: str) -> bool:
    """Returns true if this line of a command's stderr begins the reason for its failure."""
    return _ERROR_PREFIX.match(line) is not None


def failure(exit_status: int, stderr: str) -> HighwaterError:
    """Returns the exception that stands for a command's exit status."""
    message = _ERROR_PREFIX.sub("", stderr, count=1).strip() or f"highwater ended with status {exit_status}"
    kinds: dict[int, type[HighwaterError]] = {2: Refused, 3: Unreachable}
    return kinds.get(exit_status, HighwaterError)(message)


def size(memory: int | str | None) -> str | None:
    """Writes a number of bytes as a flag's value. A text already has its unit."""
    return f"{memory}B" if isinstance(memory, int) else memory
