"""What an engine says about a job that it adds to an open run."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from highwater.program import StrPath


@dataclass(frozen=True)
class After:
    """A condition on an earlier job. A job whose condition can never hold is skipped."""

    job: str
    when: Literal["success", "failure", "end", "start"] = "success"


@dataclass(frozen=True)
class Throttle:
    """At most `most` jobs of the `group` run at once."""

    group: str
    most: int


@dataclass(frozen=True, kw_only=True)
class Job:
    """One command for an open run. Relative paths start at the job's `workdir`."""

    rule: str
    """Jobs of the same pipeline and rule share a history."""
    argv: Sequence[StrPath]
    name: str | None = None
    """Unique in the run. The default is the rule with a number."""
    kind: str | None = None
    """Replaces the kind that the pipeline and the rule give."""
    workdir: StrPath | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """Set on top of the environment of the process that opened the run."""
    clear_env: bool = False
    """Makes `env` the whole environment, but for Highwater's own variables."""
    inputs: Sequence[StrPath] = ()
    """Files and folders whose sizes a node measures."""
    input_bytes: int | None = None
    """The size of the inputs, if the engine knows it. Nothing is then measured."""
    features: Mapping[str, float] = field(default_factory=dict)
    request_bytes: int | None = None
    """The engine's request. It is the first guess while the kind has no history, and is never a cap."""
    knows_request: bool = False
    """The job may size itself from its request, so after running out of memory it gets at least that."""
    reserves_request: bool = False
    """The job reserves at least its request, whatever has been learned. That suits one whose restart could do harm."""
    cpus: float | None = None
    thread_variables: bool = True
    """If false, or with `clear_env`, `cpus` does not set `OMP_NUM_THREADS` and the other thread variables."""
    resources: Mapping[str, int] = field(default_factory=dict)
    timeout_s: float | None = None
    stdin: StrPath | None = None
    stdout: StrPath | None = None
    """Without a file, the job's stdout goes to Highwater's log. So does its stderr."""
    stderr: StrPath | None = None
    append: bool = False
    """Adds to the files of `stdout` and `stderr`. Otherwise each attempt empties them first."""
    remove_before_restart: Sequence[StrPath] = ()
    restart: bool = True
    """If false, the job reserves at least its request, and starts only once."""
    after: Sequence[After] = ()
    throttle: Throttle | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """Texts that are given back in the job's status."""

    def __post_init__(self) -> None:
        # A text is also a sequence, and each of its letters would be taken for a word or a file.
        for name in ("argv", "inputs", "remove_before_restart"):
            if isinstance(getattr(self, name), str):
                raise TypeError(f"a job's {name} is a list, and not one text")

    def to_json(self) -> dict[str, Any]:
        body = {each.name: _plain(getattr(self, each.name)) for each in dataclasses.fields(self)}
        body["argv"] = [_os_text(word) for word in self.argv]
        body["env"] = {name: _os_text(value) for name, value in self.env.items()}
        return {name: value for name, value in body.items() if value not in (None, [], {})}


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, After | Throttle):
        return dataclasses.asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value


def _os_text(text: StrPath) -> str | list[int]:
    """The API takes an argument or a variable that is not UTF-8 as a list of bytes."""
    raw = os.fsencode(text)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return list(raw)
