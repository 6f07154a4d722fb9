"""A run that an engine adds jobs to while it runs."""

import dataclasses
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from types import TracebackType
from typing import Any, Literal, TypeVar

from highwater import program
from highwater.connection import LONGEST_WAIT_S, Connection, Query, duration
from highwater.errors import HighwaterError, Refused, RunEnded, Unreachable
from highwater.holder import Holder
from highwater.jobs import Job
from highwater.program import StrPath, Target
from highwater.status import JobStatus, Run, Usage, has_ended

T = TypeVar("T")

_log = logging.getLogger("highwater")

_PAGE_JOBS = 1000
# An engine may have more threads than it may have open files.
_MOST_REQUESTS_AT_ONCE = 64
_LONGEST_RETRY_INTERVAL_S = 1.0
_WARN_AFTER_S = 5.0
# A user who has asked for the end should not have to wait long for a coordinator that is away.
_PATIENCE_AT_END_S = 10.0


class OpenRun:
    """Opens a run of `pipeline`, whose jobs have this process's environment and `env`. Threads may share it.

    Use it in a `with` block, or call `release`. If the process dies, the run is cancelled. Every method rides out a
    coordinator that is away for up to `patience_s`. `memory`, in bytes or as a size such as `"8GiB"`, and `cpus` are
    the most that the jobs may have together.
    """

    def __init__(
        self,
        pipeline: str,
        *,
        workdir: StrPath | None = None,
        memory: int | str | None = None,
        cpus: float | None = None,
        env: Mapping[str, str] | None = None,
        target: Target | None = None,
        patience_s: float = 3600,
    ) -> None:
        flags = program.flags(workdir=workdir, memory=program.size(memory), cpus=cpus)
        self._holder = Holder(pipeline, flags, target or Target(), env or {})
        self.id: str = self._holder.run
        self._patience_s = patience_s
        self._numbers = itertools.count(1)
        self._takes_jobs = True
        self._sockets = threading.Semaphore(_MOST_REQUESTS_AT_ONCE)
        # The lock of this condition guards the fields below it.
        self._changed = threading.Condition()
        self._unreported: list[JobStatus] = []
        self._awaited: dict[str, Future[JobStatus]] = {}
        self._started_names: set[str] = set()
        self._end: HighwaterError | None = None
        threading.Thread(target=self._watch, name="highwater-jobs", daemon=True).start()

    def __enter__(self) -> "OpenRun":  # noqa: PYI034 (Python 3.10 has no typing.Self)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        """Closes the run and waits for its jobs. After an exception it cancels them."""
        try:
            if kind is None and self._end is None:
                if self._takes_jobs:
                    self.close()
                self.wait()
        finally:
            # The holder would leave the jobs of a closed run to finish.
            if self._end is None and not self._takes_jobs:
                with suppress(HighwaterError):
                    self.cancel()
            self.release()

    @property
    def is_local(self) -> bool:
        """True if the jobs run on this machine, under the local server."""
        return self._holder.is_local

    def add(self, jobs: Iterable[Job]) -> list[str]:
        """Adds all of the jobs or none, and returns their names. `ended` reports their ends."""
        bodies = [self._named(job).to_json() for job in jobs]
        if not bodies:
            return []
        answer = self.request("POST", ["runs", self.id, "jobs"], body={"jobs": bodies})
        return [added["name"] for added in answer["jobs"]]

    def ended(self, wait: float | None = 0) -> list[JobStatus]:
        """Returns the jobs that have ended since the last call, other than those of `start_job` and `run_job`.

        It waits up to `wait` seconds for the first, or without limit for `None`. It raises `RunEnded` once the run
        has ended and every job has been reported.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._unreported or self._end, wait)
            if not self._unreported and self._end:
                raise self._end
            ended, self._unreported = self._unreported, []
            return ended

    def start_job(self, job: Job) -> Future[JobStatus]:
        """Adds one job, and returns the future of its end. Cancelling that does not end the job: use `cancel`."""
        job, end = self._named(job), Future[JobStatus]()
        end.set_running_or_notify_cancel()
        assert job.name is not None
        with self._changed:
            if self._end:
                raise self._end
            if job.name in self._started_names:
                raise Refused(f"the run already has a job named {job.name}. Give each job its own name")
            self._started_names.add(job.name)
            self._awaited[job.name] = end
        try:
            self.add([job])
        except Refused:
            with self._changed:
                self._started_names.discard(job.name)
                self._awaited.pop(job.name, None)
            raise
        return end

    def run_job(self, job: Job) -> JobStatus:
        """Adds one job, and waits for its end."""
        return self.start_job(job).result()

    def job(self, name: str) -> JobStatus:
        """Returns one job, whether it has ended or not."""
        for job in self.request("GET", ["runs", self.id, "jobs"], {"all": "true", "names": name})["jobs"]:
            return JobStatus.from_json(job)
        raise Refused(f"run {self.id} has no job named {name}")

    def jobs(self) -> list[JobStatus]:
        """Returns every job, whether it has ended or not."""
        listed = self.request("GET", ["runs", self.id, "jobs"], {"all": "true"})
        return [JobStatus.from_json(job) for job in listed["jobs"]]

    def log(self, name: str, attempt: int | None = None) -> bytes:
        """Returns what a job has printed, in its latest attempt or in the one with that number."""
        path = ["runs", self.id, "tasks", name, "log"]
        return self._patiently(lambda link: b"".join(link.chunks(path, {"attempt": attempt})), _PATIENCE_AT_END_S)

    def follow_log(self, name: str, attempt: int | None = None) -> Iterator[bytes]:
        """Yields what a job prints until it or the attempt ends. It raises `Unreachable` if the coordinator goes."""
        path = ["runs", self.id, "tasks", name, "log"]
        yield from self._holder.connection().chunks(path, {"follow": "true", "attempt": attempt}, patient=True)

    def cancel(self, names: Iterable[str] | None = None) -> None:
        """Ends the jobs with these names, or else the whole run. It does not wait for their processes."""
        if names is None:
            self._patience_s, self._takes_jobs = min(self._patience_s, _PATIENCE_AT_END_S), False
            self._unless_ended(["runs", self.id, "cancel"], None)
        else:
            self._unless_ended(["runs", self.id, "jobs", "cancel"], {"jobs": list(names)})

    def close(self, state: Literal["succeeded", "failed"] | None = None) -> None:
        """Takes no more jobs, so that the run ends when they have. `state` is the engine's own verdict."""
        self._unless_ended(["runs", self.id, "close"], {"state": state} if state else {})
        self._takes_jobs = False

    def status(self) -> Run:
        return Run.from_json(self.request("GET", ["runs", self.id]))

    def wait(self) -> Run:
        """Waits for the end of a run that has been closed or cancelled."""
        with self._changed:
            self._changed.wait_for(lambda: self._end)
        return self.status()

    def usage(self) -> Usage:
        """Returns what the jobs that have ended requested, reserved and used."""
        return Usage.from_json(self.request("GET", ["runs", self.id, "usage"]))

    def request(self, method: str, path: Sequence[str], query: Query | None = None, body: object = None) -> Any:
        """Like `Client.request`, for a request that may safely be repeated."""
        return self._patiently(lambda link: link.json(method, path, query, body))

    def release(self) -> None:
        """Cancels the run unless it has been closed, and waits until its jobs have ended."""
        self._holder.release()

    def _named(self, job: Job) -> Job:
        # Only a job with a name can be sent again without running twice.
        number = next(self._numbers)
        return job if job.name is not None else dataclasses.replace(job, name=f"{job.rule}[{number}]")

    def _unless_ended(self, path: Sequence[str], body: object) -> None:
        try:
            self.request("POST", path, body=body)
        except Refused as refusal:
            if refusal.status != 409:
                raise

    def _patiently(self, request: Callable[[Connection], T], patience_s: float | None = None) -> T:
        failed_at: float | None = None
        has_warned = False
        while True:
            try:
                with self._sockets:
                    return request(self._holder.connection())
            except Unreachable as error:
                failed_at = failed_at or time.monotonic()
                away_s = time.monotonic() - failed_at
                if away_s > (patience_s or self._patience_s):
                    raise
                if away_s > _WARN_AFTER_S and not has_warned:
                    _log.warning("Highwater: %s. The jobs go on, and the request is tried again", error)
                    has_warned = True
                time.sleep(min(_LONGEST_RETRY_INTERVAL_S, 0.05 + away_s / 4))

    def _watch(self) -> None:
        """Hands each job's end to whoever waits for it. All threads share this one long poll."""
        end = HighwaterError(f"the client has failed to follow run {self.id}")
        try:
            end = RunEnded(f"run {self.id} has ended as {self._report_ends()}")
        except HighwaterError as error:
            end = error
        finally:
            with self._changed:
                self._end = end
                while self._awaited:
                    self._awaited.popitem()[1].set_exception(end)
                self._changed.notify_all()

    def _report_ends(self) -> str:
        """Returns the run's state once it has ended."""
        # A restarted coordinator may report a job again.
        seen: set[int] = set()
        query: dict[str, str | int] = {"wait": duration(LONGEST_WAIT_S), "limit": _PAGE_JOBS}
        while True:
            page = self.request("GET", ["runs", self.id, "jobs"], query)
            with self._changed:
                for job in map(JobStatus.from_json, page["jobs"]):
                    if job.number in seen:
                        continue
                    seen.add(job.number)
                    if awaited := self._awaited.pop(job.name, None):
                        awaited.set_result(job)
                    else:
                        self._unreported.append(job)
                self._changed.notify_all()
            if has_ended(page["run_state"]):
                return str(page["run_state"])
            query["after"] = page["next"]
