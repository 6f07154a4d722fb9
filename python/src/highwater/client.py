"""Starts, watches and cancels runs."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from highwater import program
from highwater.connection import LONGEST_WAIT_S, Connection, Query, duration
from highwater.errors import Unreachable
from highwater.program import StrPath, Target
from highwater.status import Run, Task

# An idle local server exits after 2 s, and its port may then pass to a program that must not see the token.
_LOCAL_ADDRESS_LASTS_S = 1.0
_RETRY_INTERVAL_S = 0.5


class Client:
    """Talks to the coordinator that the `highwater` command would use, or to the one that `target` names.

    A run is given as a `Run`, as its id or the start of that, or as `"last"`. Threads may share a client.
    """

    def __init__(self, target: Target | None = None) -> None:
        self._target = target or Target()
        self._known: Connection | None = None
        self._found_at = -math.inf

    @property
    def is_local(self) -> bool:
        """True for this machine's local server, and false for a cluster."""
        return self._connection().is_local

    def submit(
        self,
        file: StrPath,
        *,
        params: Mapping[str, str | float] | None = None,
        workdir: StrPath | None = None,
        memory: int | str | None = None,
        cpus: float | None = None,
        priority: int | None = None,
        resume: bool = False,
        fail_fast: bool = False,
        upload: bool = False,
        include: Sequence[StrPath] = (),
    ) -> Run:
        """Starts a workflow file as `highwater submit` does. `memory` is in bytes, or a size such as `"8GiB"`."""
        flags = program.flags(
            workdir=workdir,
            memory=program.size(memory),
            cpus=cpus,
            priority=priority,
            resume=resume,
            fail_fast=fail_fast,
            upload=upload,
        )
        if isinstance(include, str):
            raise TypeError("include takes a list of paths")
        flags += [f"--include={os.fspath(path)}" for path in include]
        settings = [f"--set={name}={value}" for name, value in (params or {}).items()]
        arguments = ["submit", "--json", *self._target.flags(), *flags, *settings, "--", os.fspath(file)]
        return Run.from_json(program.json_of(arguments))

    def download(self, run: Run | str, *paths: StrPath, to: StrPath = ".", overwrite: bool = False) -> None:
        """Fetches the files of a run without a `workdir`, as `highwater download` does. It raises if any is missing."""
        flags = [*self._target.flags(), *program.flags(to=to, overwrite=overwrite)]
        program.json_of(["download", "--json", *flags, "--", _id(run), *(os.fspath(path) for path in paths)])

    def runs(self, limit: int | None = 100) -> list[Run]:
        """Returns the newest runs first. With `limit=None` it returns them all."""
        return [Run.from_json(each) for each in islice(self._listed(["runs"], "runs", {}), limit)]

    def status(self, run: Run | str) -> Run:
        return Run.from_json(self._connection().json("GET", ["runs", _id(run)]))

    def tasks(self, run: Run | str, state: str | None = None) -> dict[str, Task]:
        """Returns the run's tasks by name, or only those in one state."""
        listed = self._listed(["runs", _id(run), "tasks"], "tasks", {"state": state})
        return {each["name"]: Task.from_json(each) for each in listed}

    def wait(self, run: Run | str, timeout_s: float | None = None, *, patience_s: float = 600) -> Run:
        """Returns the run once it has ended, or raises `TimeoutError`.

        It rides out a coordinator that is away for up to `patience_s`.
        """
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        answered_at = time.monotonic()
        while True:
            wait = duration(min(LONGEST_WAIT_S, deadline - time.monotonic()))
            try:
                # From the first answer on, `last` keeps meaning the same run.
                run = Run.from_json(self._connection().json("GET", ["runs", _id(run)], {"wait": wait}))
            except Unreachable:
                if time.monotonic() > min(deadline, answered_at + patience_s):
                    raise
                time.sleep(_RETRY_INTERVAL_S)
                continue
            if run.has_ended:
                return run
            answered_at = time.monotonic()
            if answered_at >= deadline:
                raise TimeoutError(f"run {run.id} is still {run.state} after {timeout_s} s")

    def log(self, run: Run | str, task: str, attempt: int | None = None) -> bytes:
        """Returns what a task has printed, in its latest attempt or in the one with that number."""
        return b"".join(self._connection().chunks(["runs", _id(run), "tasks", task, "log"], {"attempt": attempt}))

    def follow_log(self, run: Run | str, task: str) -> Iterator[bytes]:
        """Yields what a task prints, until it has ended."""
        path = ["runs", _id(run), "tasks", task, "log"]
        yield from self._connection().chunks(path, {"follow": "true"}, patient=True)

    def cancel(self, run: Run | str) -> Run:
        """Tells the run to end. Its processes get their grace period, so use `wait` to see it ended."""
        return Run.from_json(self._connection().json("POST", ["runs", _id(run), "cancel"]))

    def request(self, method: str, path: Sequence[str], query: Query | None = None, body: object = None) -> Any:
        """Calls any route under `/api/v1`, and returns its JSON. `path` has the route's parts, such as `["nodes"]`."""
        return self._connection().json(method, path, query, body)

    def _listed(self, path: Sequence[str], key: str, query: Query) -> Iterator[Any]:
        after = None
        while True:
            page = self._connection().json("GET", path, {**query, "after": after, "limit": 1000})
            yield from page[key]
            if (after := page["next"]) is None:
                return

    def _connection(self) -> Connection:
        known = self._known
        if known is None or (known.is_local and time.monotonic() - self._found_at > _LOCAL_ADDRESS_LASTS_S):
            known = self._target.connect()
            self._known, self._found_at = known, time.monotonic()
        return known


def _id(run: Run | str) -> str:
    return run.id if isinstance(run, Run) else run
