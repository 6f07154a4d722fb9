"""The Highwater run behind one call of Snakemake."""

import dataclasses
import itertools
import os
import shutil
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from snakemake.logging import logger

import highwater
from snakemake_executor_plugin_highwater import prelude, relay, versions
from snakemake_executor_plugin_highwater.description import BYTES_PER_MB, pipeline_name
from snakemake_executor_plugin_highwater.nodes import Nodes
from snakemake_executor_plugin_highwater.settings import ExecutorSettings

# The log of a shorter job is fetched once, at its end.
_FOLLOW_LOG_AFTER_S = 0.5


class NeverStarted(Exception):
    """The job was withdrawn or cancelled while it waited."""


class Session:
    def __init__(self, workflow: Any, settings: ExecutorSettings) -> None:
        """Opens the run."""
        mem_mb = versions.global_resource(workflow, "mem_mb")
        self.memory_bound_mb: int | None = mem_mb if isinstance(mem_mb, int) and mem_mb > 0 else None
        self.cpu_bound: int | None = workflow.cores if settings.cores_are_a_bound else None
        self._environment = dict(os.environ)
        self.run = highwater.OpenRun(
            settings.name or pipeline_name(workflow.main_snakefile),
            workdir=os.getcwd(),
            memory=self.memory_bound_mb and self.memory_bound_mb * BYTES_PER_MB,
            cpus=self.cpu_bound,
            env=workflow.spawned_job_args_factory.envvars(),
            target=settings.target,
        )
        self.look_at_nodes()
        self._folder = Path(workflow.persistence.path, "highwater", self.run.id).absolute()
        self._folder.mkdir(parents=True)
        self._stems = itertools.count(1)
        self._names = Counter[str]()
        self._naming = threading.Lock()
        self._has_one_stream = relay.streams_are_one()
        self._stopping = Future[datetime | None]()
        self.is_cancelled = False

    @property
    def is_stopping(self) -> bool:
        return self._stopping.done()

    def look_at_nodes(self) -> None:
        self.nodes = Nodes.from_json(self.run.request("GET", ["nodes"]))

    def new_stem(self) -> Path:
        """Returns a path that the nodes can reach. With suffixes, it names the helping files of one job."""
        return self._folder / str(next(self._stems))

    def execute(
        self, job: highwater.Job, argv: Sequence[str], environment: Mapping[str, str], lines: Sequence[str]
    ) -> highwater.JobStatus:
        """Runs the prelude's lines and then a command as this job, and prints its output. It waits for the end."""
        if self.is_stopping:
            raise NeverStarted
        stem, name = self.new_stem(), self._unique(job.name or job.rule)
        script, stdout = stem.with_suffix(".sh"), None if self._has_one_stream else stem.with_suffix(".out")
        lines = [*prelude.unset(self._environment.keys() - environment.keys()), *lines]
        changed = {key: value for key, value in environment.items() if self._environment.get(key) != value}
        # Without a `TMPDIR` of its own, the job would get a fresh folder.
        if "TMPDIR" in environment:
            changed["TMPDIR"] = environment["TMPDIR"]
        job = dataclasses.replace(job, name=name, argv=prelude.before(argv, lines, script), env=changed, stdout=stdout)
        end = self._start(job)
        log = relay.LogRelay(self.run, name, end)
        end_or_stop: list[Future[Any]] = [end, self._stopping]
        if is_long := not wait(end_or_stop, _FOLLOW_LOG_AFTER_S, FIRST_COMPLETED).done:
            log.follow()
            wait(end_or_stop, None, FIRST_COMPLETED)
        if not end.done() and not self.is_cancelled:
            self._withdraw_unless_running(name)
            if not is_long:
                log.follow()
        status = end.result()
        if status.state == "cancelled" and status.attempts == 0:
            raise NeverStarted
        try:
            log.finish(status.attempts)
        except highwater.HighwaterError as error:
            logger.warning(f"Highwater cannot show the output of {name}: {error}")
        if stdout:
            relay.print_stdout(stdout)
        return status

    def withdraw_waiting_jobs(self, since: datetime | None = None) -> None:
        """Starts no more jobs, and lets those that are running finish, unless they have started `since` a failure.

        Highwater gives a failed job's room to the next job before Snakemake can know of the failure.
        """
        with suppress(InvalidStateError):
            self._stopping.set_result(since)

    def cancel(self) -> None:
        self.is_cancelled = True
        self.withdraw_waiting_jobs()
        try:
            self.run.cancel()
        except highwater.HighwaterError as error:
            logger.warning(f"Highwater cannot cancel the run, so its jobs end when its lease does: {error}")

    def end(self, *, succeeded: bool) -> None:
        """Closes the run, whose jobs have ended, and says what they used."""
        try:
            if not self.is_cancelled:
                self.run.close("succeeded" if succeeded else "failed")
            if (usage := self.run.usage()).total.jobs:
                logger.info(usage.text.rstrip())
        except highwater.HighwaterError as error:
            logger.warning(f"Highwater cannot say what the run has used: {error}")
        finally:
            self.run.release()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self, job: highwater.Job) -> Future[highwater.JobStatus]:
        try:
            return self.run.start_job(job)
        except highwater.RunEnded as error:
            raise NeverStarted from error
        except highwater.Refused as refusal:
            # Names are unique, so a conflict means that the run takes no more jobs.
            if refusal.status == 409:
                raise NeverStarted from refusal
            raise

    def _withdraw_unless_running(self, name: str) -> None:
        job, since = self.run.job(name), self._stopping.result()
        first_attempt = job.last_attempt if job.attempts == 1 else None
        if job.attempts == 0 or (since and first_attempt and first_attempt.started_at >= since):
            self.run.cancel([name])

    def _unique(self, name: str) -> str:
        """Snakemake's second try of `align[sample=s1]` is named `align[sample=s1]#2`."""
        with self._naming:
            self._names[name] += 1
            count = self._names[name]
        return name if count == 1 else f"{name}#{count}"
