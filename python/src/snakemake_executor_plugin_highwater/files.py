"""Sees to it that every attempt finds a job's files as the local executor would have left them at the job's start."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged

from snakemake_executor_plugin_highwater import prelude, versions
from snakemake_executor_plugin_highwater.description import members


class JobFiles:
    """The outputs, logs and benchmarks of one job. `stem` begins the paths of any files that this keeps."""

    def __init__(self, workflow: Any, job: Any, stem: Path) -> None:
        self._job, self._stem = job, stem
        self._persistence = workflow.persistence
        self._outputs = [file for member in members(job) for file in member.output]
        self._updated = [file for file in self._outputs if is_flagged(file, "update")]
        logs = [file for member in members(job) for file in member.log]
        replaced = [file for file in self._outputs if not is_flagged(file, "update")] + logs
        self._replaced = [file for file in replaced if str(file) != os.devnull]
        self._old: list[str] = []
        self._copies: dict[str, Path] = {}
        backups = {str(file): versions.backup_path(self._persistence, file) for file in self._updated}
        self._backups = {file: backup for file, backup in backups.items() if backup}
        self._has_own_copies = not self._backups
        self._were_incomplete: set[str] = set()
        if any(map(os.path.lexists, self._outputs)):
            for member in members(job):
                self._were_incomplete.update(versions.incomplete_outputs(workflow, member))

    @contextmanager
    def keeping_old_outputs(self, *, may_be_cached: bool) -> Iterator[None]:
        """While Snakemake prepares the job, this leaves the removal of earlier results to the job's start.

        The job may wait for long, and if the workflow stops meanwhile, they must still be there.
        """
        is_plain = not any(file.is_storage or _is_other_folder(file) for file in self._replaced)
        if is_plain and not may_be_cached:
            self._old = [_entry(file) for file in self._replaced if os.path.lexists(_entry(file))]
            self._job.remove_existing_output = _do_nothing
        try:
            yield
        finally:
            vars(self._job).pop("remove_existing_output", None)

    def expect_another_snakemake(self) -> None:
        """A Snakemake that is started for the job makes and removes its backups within each attempt."""
        self._has_own_copies = True

    def copy_updated_outputs(self) -> None:
        """Sees to it that each `update()` output has a copy that lasts through all attempts."""
        for number, file in enumerate(map(str, filter(os.path.exists, self._updated))):
            if not self._has_own_copies:
                self._copies[file] = self._backups[file]
                continue
            copy = self._copies[file] = self._stem.with_suffix(f".update{number}")
            if os.path.isdir(file):
                shutil.copytree(file, copy, symlinks=True)
            else:
                shutil.copy2(file, copy)

    def to_remove_before_restart(self) -> list[str]:
        return [_entry(file) for file in self._replaced if not _is_other_folder(file)]

    def prelude(self) -> list[str]:
        # A link to an updated file stays, and the file behind it is restored.
        restored = {os.path.realpath(file): self._copies.get(str(file)) for file in self._updated}
        backups = [str(backup) for backup in self._backups.values() if self._has_own_copies]
        restoring = prelude.each("rm -rf", [*restored, *backups])
        restoring += [prelude.copy(str(copy), file) for file, copy in restored.items() if copy]
        # Snakemake has made the folder of each output and log, which may lie inside a `directory()` output.
        folders = tuple(os.path.join(os.path.abspath(file), "") for file in self._replaced if file.is_directory)
        inner = {os.path.dirname(file) for file in self._replaced if os.path.abspath(file).startswith(folders)}
        return prelude.each("rm -rf", self._old) + prelude.each("mkdir -p", inner) + prelude.on_restart(restoring)

    def after_failure(self) -> None:
        """Puts the copies where Snakemake looks for them. Without a backup, it would remove an updated output."""
        for file, backup in self._backups.items():
            if self._has_own_copies and file in self._copies:
                _remove(backup)
                backup.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self._copies[file], backup)

    def after_never_starting(self) -> None:
        """Undoes what Snakemake has noted about the job, and keeps what it knows of the earlier results."""
        for backup in self._backups.values():
            _remove(backup)
        for file in self._outputs:
            if file not in self._were_incomplete:
                versions.unmark_incomplete(self._persistence, file)

    def remove_copies(self) -> None:
        if self._has_own_copies:
            for copy in self._copies.values():
                _remove(copy)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _entry(file: str) -> str:
    """With a slash at its end, the path of a link would mean the folder behind it."""
    return str(file).rstrip("/")


def _is_other_folder(file: Any) -> bool:
    """Snakemake never empties a folder that is not marked with `directory()`."""
    return not file.is_directory and os.path.isdir(file) and not os.path.islink(file)


async def _do_nothing() -> None:
    pass
