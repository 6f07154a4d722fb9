"""Runs the commands of cwltool's jobs on Highwater. cwltool itself stages their inputs and collects their outputs."""

import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress

import cwltool.job
from cwltool.context import RuntimeContext
from cwltool.errors import WorkflowException
from cwltool.job import ContainerCommandLineJob, JobBase
from cwltool.loghandler import _logger
from cwltool.process import Process

from highwater.cwl import translate
from highwater.errors import HighwaterError
from highwater.staged import Session, StagedJob
from highwater.status import JobStatus


class _Current(threading.local):
    """The job that a thread is running."""

    job: JobBase
    mounts: str | None = None
    """The folder of the files that cwltool mounts into the job's container, outside its output folder."""
    is_withdrawn = False


class Launcher:
    """Runs the jobs of `process`. Their private folders are made in `private`."""

    def __init__(self, session: Session, process: Process, private: str) -> None:
        self._session = session
        self._private = private
        # A job has no reference to its tool, but it shares the tool's list of requirements.
        self._rules = {id(tool.requirements): rule for tool, rule in translate.rules(process)}
        self._current = _Current()
        self._folders_lock = threading.Lock()
        self._is_stopping = False
        self._warned_of: set[str] = set()

    def install(self) -> None:
        """cwltool has no hook around the start of a command, so its one function for that is replaced.

        It is never put back: after an interrupt, a thread that was still staging would run its command on this machine.
        """
        cwltool.job._job_popen = self._run_command  # type: ignore[assignment]
        _logger.addFilter(self._is_worth_logging)

    def run(self, job: JobBase, context: RuntimeContext) -> None:
        """Does all that cwltool does for a job, in this thread."""
        mounts = None
        if isinstance(job, ContainerCommandLineJob):
            mounts, context = context.create_tmpdir(), context.copy()
            context.tmpdir_prefix = mounts + os.sep
        self._current.job, self._current.mounts = job, mounts
        try:
            type(job).run(job, context, self._folders_lock)
        finally:
            if mounts and context.rm_tmpdir:
                shutil.rmtree(mounts, ignore_errors=True)

    def stop(self) -> None:
        """Withdraws the jobs that have not started, and all later ones. Those that are running go on."""
        if self._is_stopping:
            return
        self._is_stopping = True
        with suppress(HighwaterError):
            if queued := [job.name for job in self._session.run.jobs() if not job.has_ended and not job.attempts]:
                self._session.run.cancel(queued)

    def _is_worth_logging(self, record: logging.LogRecord) -> bool:
        # A thousand withdrawn jobs would bury the one that has failed.
        return not self._current.is_withdrawn

    def _run_command(
        self,
        commands: list[str],
        stdin_path: str | None,
        stdout_path: str | None,
        stderr_path: str | None,
        env: Mapping[str, str],
        job_script_contents: str | None = None,
        **_: object,
    ) -> int:
        job = self._current.job
        if self._is_stopping:
            raise self._withdrawal()
        rule = self._rules[id(job.requirements)]
        command = translate.command(job, commands, env, stdin_path, stdout_path, stderr_path)
        folders = [folder for folder in (job.outdir, job.tmpdir, job.stagedir, self._current.mounts) if folder]
        if translate.runs_under_a_daemon(job):
            self._warn_of_daemon(rule, commands[0])
            # What is measured is only the daemon's client, which must not be learned as the step's need.
            rule += f".{os.path.basename(commands[0])}"
        with tempfile.TemporaryDirectory(dir=self._private, ignore_cleanup_errors=True) as private:
            if job_script_contents is not None:
                command = translate.with_software(command, job_script_contents, private)
            staged = StagedJob(command, translate.needs(job), folders, translate.copies(job), private)
            status = self._await(staged, rule, job.name)
            ending = staged.ending(status)
        self._report(job, status)
        if ending.exit_status is None:
            raise WorkflowException(ending.problem)
        return ending.exit_status

    def _await(self, staged: StagedJob, rule: str, name: str) -> JobStatus:
        job = staged.job(rule, name)
        try:
            end = self._session.submit(job)
            if self._is_stopping:
                # `stop` may have listed the jobs before this one was added.
                self._session.run.cancel([str(job.name)])
            status = end.result()
        except HighwaterError as error:
            raise (self._withdrawal() if self._is_stopping else WorkflowException(str(error))) from error
        if self._is_stopping and status.state == "cancelled":
            raise self._withdrawal()
        return status

    def _withdrawal(self) -> WorkflowException:
        self._current.is_withdrawn = True
        return WorkflowException("It was not run, since the workflow has stopped.")

    def _report(self, job: JobBase, status: JobStatus) -> None:
        # cwltool sends the output that a tool does not capture to its own stderr.
        if not (job.stdout and job.stderr and status.succeeded) and (output := self._session.log(status)):
            sys.stderr.buffer.write(output)
            sys.stderr.buffer.flush()
        attempt = status.last_attempt
        if status.attempts > 1:
            _logger.info("[job %s] Highwater started it %d times", job.name, status.attempts)
        if attempt and attempt.outcome == "timed_out":
            _logger.warning("[job %s] exceeded time limit of %d seconds and was terminated", job.name, job.timelimit)
        if attempt and attempt.peak_bytes and not translate.runs_under_a_daemon(job):
            _logger.info("[job %s] Max memory used: %iMiB", job.name, round(attempt.peak_bytes / 2**20))

    def _warn_of_daemon(self, rule: str, program: str) -> None:
        if rule not in self._warned_of:
            self._warned_of.add(rule)
            _logger.warning(
                "[step %s] runs under %s, where Highwater cannot measure or cap its memory, so it reserves its ramMin. "
                "With --singularity or --no-container its memory is learned.",
                rule,
                program,
            )
