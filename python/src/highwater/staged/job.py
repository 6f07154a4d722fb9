"""Prepares a job's private folder, and reads how the job has ended."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from highwater.jobs import Job
from highwater.staged.script import NODE_VARIABLES, Command, Snapshot, script
from highwater.status import JobStatus

# A staged copy of this size is not copied once more, since a restart can take it from its input.
_LARGE_BYTES = 1 << 20
# The predictor uses no more features than this.
_MOST_FEATURES = 12
# With more inputs than this, only the total size of the files among them is passed on.
_MOST_MEASURED_INPUTS = 1000
_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What the engine knows of a job's size."""

    inputs: Collection[str] = ()
    parameters: Mapping[str, object] = field(default_factory=dict)
    """The numbers among these become the job's features."""
    request_bytes: int | None = None
    cpus: float = 1
    gpus: int = 0
    timeout_s: float | None = None
    restart: bool = True


@dataclass(frozen=True)
class Ending:
    """How a job has ended. It has either an exit status or a problem."""

    exit_status: int | None
    problem: str | None = None


class StagedJob:
    """A job with its private folder, which is made in `parent`. Call `remove` once the job has ended.

    `folders` are those that the job may write to, and are put back at a restart. `copies` has the files and folders in
    them that the engine has copied, each with its input, and those that it has put there otherwise, with `None`.
    """

    def __init__(
        self, command: Command, needs: Needs, folders: Sequence[str], copies: Mapping[str, str | None], parent: str
    ) -> None:
        self._command = command
        self._needs = needs
        self._private = Path(tempfile.mkdtemp(prefix="highwater-job-", dir=parent))
        self._script = self._private / "start.sh"
        self._status_file = self._private / "status"
        try:
            kept = folders if needs.restart else []
            snapshots = [_snapshot(folder, self._private / str(place), copies) for place, folder in enumerate(kept)]
            self._script.write_bytes(os.fsencode(script(command, snapshots, str(self._status_file))))
        except BaseException:
            self.remove()
            raise

    def job(self, rule: str, name: str) -> Job:
        needs, env = self._needs, self._command.env
        # A node that knows the inputs also refuses to restart a job that has changed one of them.
        is_measured = 0 < len(needs.inputs) <= _MOST_MEASURED_INPUTS and all(map(str.isprintable, needs.inputs))
        return Job(
            rule=_label(rule),
            name=_label(name),
            argv=["/bin/sh", self._script],
            workdir=self._command.workdir,
            env={} if env is None else _read_by_node(env),
            clear_env=env is not None,
            inputs=sorted(needs.inputs) if is_measured else [],
            input_bytes=None if is_measured else _size_of_files(needs.inputs),
            features=_features(needs.parameters),
            request_bytes=needs.request_bytes,
            # A command often works a heap or a buffer out from its request, perhaps deep in a script.
            knows_request=needs.request_bytes is not None,
            cpus=needs.cpus,
            thread_variables=False,
            resources={"gpu": needs.gpus} if needs.gpus else {},
            timeout_s=needs.timeout_s,
            restart=needs.restart,
        )

    def ending(self, status: JobStatus) -> Ending:
        attempt = status.last_attempt
        reason = (attempt and attempt.reason) or status.reason or f"it has ended as {status.state}"
        if attempt is None or attempt.outcome not in ("succeeded", "failed") or status.state == "cancelled":
            return Ending(None, status.reason or reason)
        try:
            exit_status = int(self._status_file.read_text())
        except (OSError, ValueError):
            last_words = (attempt.log_tail or "").strip().rpartition("\n")[2]
            if attempt.signal is None and (attempt.exit_code is None or str(self._script) in last_words):
                return Ending(
                    None,
                    f"on node {attempt.node}: {last_words or reason}. "
                    "A node must see a job's folders under the same paths, and run it as the user who owns them",
                )
            return Ending(None, last_words or reason)
        if self._command.exit_rule.is_success(exit_status) and not status.succeeded:
            return Ending(None, reason)
        return Ending(exit_status)

    def remove(self) -> None:
        shutil.rmtree(self._private, ignore_errors=True)


def _snapshot(folder: str, copy: Path, copies: Mapping[str, str | None]) -> Snapshot:
    if not os.path.isdir(folder) or not os.listdir(folder):
        return Snapshot(folder, None, {})
    origins: dict[str, str] = {}

    def keep(path: str, destination: str) -> None:
        origin = _origin(path, copies) if os.path.getsize(path) >= _LARGE_BYTES else None
        if origin:
            origins[path] = origin
        else:
            shutil.copy2(path, destination)

    shutil.copytree(folder, copy, symlinks=True, copy_function=keep)
    return Snapshot(folder, str(copy), origins)


def _origin(path: str, copies: Mapping[str, str | None]) -> str | None:
    """Returns the input that a file was copied from, by itself or as part of a folder."""
    for staged in (Path(path), *Path(path).parents):
        if str(staged) in copies:
            source = copies[str(staged)]
            origin = source and Path(source, Path(path).relative_to(staged))
            return str(origin) if origin and origin.is_file() else None
    return None


def _read_by_node(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that the node acts on, or adds to. They are stored, so the others stay in the script."""
    return {name: env[name] for name in ("PATH", "TMPDIR", *NODE_VARIABLES) if name in env}


def _size_of_files(paths: Iterable[str]) -> int:
    return sum(os.path.getsize(path) for path in paths if os.path.isfile(path))


def _features(parameters: Mapping[str, object]) -> dict[str, float]:
    numbers = [
        (name, float(value))
        for name, value in sorted(parameters.items())
        if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= 1e18
    ]
    return dict(numbers[:_MOST_FEATURES])


def _label(text: str) -> str:
    """Keeps the end of a name that is too long, since that is what sets it apart."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text.encode(errors="replace")[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
