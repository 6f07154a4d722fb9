"""Decides how each of Snakemake's jobs runs, and reports its end."""

import os
import shlex
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from snakemake.exceptions import SpawnedJobError, print_exception
from snakemake.executors import local
from snakemake.shell import shell
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

import highwater
from snakemake_executor_plugin_highwater import interception
from snakemake_executor_plugin_highwater.description import members
from snakemake_executor_plugin_highwater.execution import Execution
from snakemake_executor_plugin_highwater.host import Host
from snakemake_executor_plugin_highwater.scheduler import Scheduler
from snakemake_executor_plugin_highwater.session import Session
from snakemake_executor_plugin_highwater.settings import ExecutorSettings

# A cluster may have few nodes, or none, until it sees that jobs are waiting.
_LEAST_CLUSTER_CPUS = 16
_LOOK_AT_NODES_EVERY_S = 10.0


class Executor(local.Executor):  # type: ignore[misc]
    """Snakemake's local executor, whose commands run under Highwater. Each job has a thread until it has ended."""

    _session: Session
    _scheduler: Scheduler

    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError(
                "Highwater does not support --immediate-submit, since its jobs end when Snakemake does. Leave it out."
            )
        super().__post_init__()
        interception.install()
        # Threads are made as they are needed, and Snakemake's scheduler limits the number of jobs.
        self.workers = sys.maxsize
        self.pool = ThreadPoolExecutor(self.workers)
        self._is_open = False
        self._has_failed = False
        self._has_ended = threading.Event()

    def run_jobs(self, jobs: list[Any]) -> None:
        # A workflow with nothing to do opens no run, and the jobs get any variables that `onstart` has set.
        if not self._is_open:
            self._open()
        super().run_jobs(jobs)

    def run_job(self, job: Any) -> None:
        if not job.is_group() and (job.is_norun or job.is_template_engine):
            super().run_job(job)
        elif self._belongs_on_this_host(job):
            self.pool.submit(self._run_on_this_host, job)
        else:
            execution = Execution(self._session, self.workflow, job)
            action = self._the_long_way(execution) if _needs_snakemake(job) else self._directly(execution)
            self.report_job_submission(SubmittedJobInfo(job))
            self.pool.submit(self._run_and_report, execution, action)

    def handle_job_error(self, job: Any) -> None:
        """Snakemake calls this for every failure, also for one that it has found itself, such as a missing output."""
        self._note_failure(job, None)

    def shutdown(self) -> None:
        self.pool.shutdown()
        self._end()

    def cancel(self) -> None:
        if self._is_open and not self._has_ended.is_set():
            self._cancel_jobs()
            self.pool.shutdown()
            self._scheduler.settle_ended_jobs()
        self.shutdown()

    def _open(self) -> None:
        try:
            self._session = Session(self.workflow, self.executor_settings or ExecutorSettings())
        except highwater.HighwaterError as error:
            raise WorkflowError(f"Highwater cannot open a run: {error}") from None
        self._scheduler = Scheduler(self.workflow)
        is_local = self._session.run.is_local
        self._host = Host(self.workflow.cores if is_local else self.workflow.resource_settings.local_cores)
        self._is_open = True
        self.logger.info(f"Highwater run: {self._session.run.id}")
        self._scheduler.stop_counting_memory()
        self._scheduler.lift_default_rate_limit()
        if is_local or self._session.cpu_bound:
            self._scheduler.fill(self.workflow.cores)
        else:
            threading.Thread(target=self._follow_cluster_size, daemon=True).start()
        # Snakemake's own handler would wait for the running jobs. Under its API, this may not be the main thread.
        with suppress(ValueError):
            signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=self._terminate).start())

    def _end(self) -> None:
        if self._is_open and not self._has_ended.is_set():
            self._has_ended.set()
            self._session.end(succeeded=not self._has_failed)

    def _follow_cluster_size(self) -> None:
        while True:
            self._scheduler.fill(max(self._session.nodes.total_cpus, _LEAST_CLUSTER_CPUS))
            if self._has_ended.wait(_LOOK_AT_NODES_EVERY_S):
                return
            with suppress(highwater.HighwaterError):
                self._session.look_at_nodes()

    def _terminate(self) -> None:
        if not self._has_ended.is_set():
            self._scheduler.stop()
            self._cancel_jobs()

    def _cancel_jobs(self) -> None:
        self._session.cancel()
        for job in self._host.running():
            for member in members(job):
                shell.terminate(member.jobid)

    def _belongs_on_this_host(self, job: Any) -> bool:
        """Returns true if the job must run outside Highwater, as Snakemake's own child or thread."""
        if self.workflow.execution_settings.debug:
            return True
        return any(
            member.rule.is_handover
            or self.dag.is_edit_notebook_job(member)
            or (member.is_run and self.use_threads)
            or (member.rule.name in self.workflow._localrules and not self._session.run.is_local)
            for member in members(job)
        )

    def _directly(self, execution: Execution) -> Callable[[], None]:
        """Prepares a job whose command Snakemake can build in this process, and returns what runs it."""
        job = execution.job
        with execution.files.keeping_old_outputs(may_be_cached=self.workflow.workflow_settings.cache is not None):
            arguments = self.job_args_and_prepare(job)

        def run() -> None:
            with interception.commands_go_to(execution.run_command):
                local.run_wrapper(*arguments)
            if not execution.has_had_command:
                raise WorkflowError(f"This version of Snakemake has run {job.rule.name} without Highwater.")

        return partial(self._cached_or, job, run)

    def _the_long_way(self, execution: Execution) -> Callable[[], None]:
        """Returns what runs a job by starting Snakemake again, which then prepares the job itself."""
        job = execution.job
        execution.files.expect_another_snakemake()
        # The timer of the default rate limit would keep that Snakemake alive for a second.
        command = self.format_job_exec(job) + " --max-jobs-per-timespan 100/0s"
        if any(member.is_shadow for member in members(job)):
            prefix = shlex.quote(str(execution.use_own_shadow_prefix()))
            command += f" --shadow-prefix {prefix} && rm -rf {prefix}"

        def run() -> None:
            # That Snakemake must find the same default for `tmpdir` as this one.
            environment = {"TMPDIR": tempfile.gettempdir(), **os.environ}
            if execution.run_command(["/bin/sh", "-c", command], environment) != 0:
                raise SpawnedJobError

        return run if job.is_group() else partial(self._cached_or, job, run)

    def _cached_or(self, job: Any, run: Callable[[], None]) -> None:
        # Asking the cache would give every thread an event loop, with its open files.
        if self.workflow.workflow_settings.cache is None:
            run()
        else:
            self.cached_or_run(job, run)

    def _run_and_report(self, execution: Execution, action: Callable[[], None]) -> None:
        try:
            try:
                action()
            except Exception as error:  # noqa: BLE001 (a rule can raise anything)
                self._report_failure(execution, error)
            else:
                execution.clean_up()
                self.report_job_success(SubmittedJobInfo(execution.job))
        except BaseException as error:  # noqa: BLE001 (Snakemake would otherwise wait for the job for ever)
            self._session.cancel()
            self.workflow.scheduler.executor_error_callback(error)

    def _report_failure(self, execution: Execution, error: Exception) -> None:
        job = execution.job
        if execution.never_started or execution.lost_because:
            if not self._session.is_stopping:
                self.logger.error(f"Highwater: {execution.lost_because or 'the run or a job has been cancelled'}")
                self._has_failed = True
                self._session.withdraw_waiting_jobs()
                self._scheduler.stop()
            # A job that is out of reach may still be running, so its outputs stay marked as incomplete.
            if execution.never_started:
                execution.files.after_never_starting()
                execution.clean_up()
            self._scheduler.take_back(job)
            return
        self._note_failure(job, execution.ended_at)
        execution.files.after_failure()
        execution.clean_up()
        if execution.was_withdrawn:
            self.workflow.scheduler.error_callback(job)
        else:
            self._report_error(job, error)

    def _note_failure(self, job: Any, at: datetime | None) -> None:
        if job.attempt > job.restart_times:
            self._has_failed = True
            if not self.workflow.execution_settings.keep_going:
                self._session.withdraw_waiting_jobs(at)

    def _report_error(self, job: Any, error: Exception) -> None:
        if self._session.is_cancelled:
            self.workflow.scheduler.error_callback(job)
            return
        # A Snakemake that was started for the job has printed its own error.
        if not isinstance(error, SpawnedJobError):
            print_exception(error, self.workflow.linemaps)
        self.report_job_error(SubmittedJobInfo(job))

    def _run_on_this_host(self, job: Any) -> None:
        with self._host.turn(job):
            if self._session.is_stopping:
                self._scheduler.take_back(job)
                return
            try:
                self.report_job_submission(SubmittedJobInfo(job))
                if job.is_group():
                    self.run_group_job(job)
                else:
                    self.run_single_job(job).result()
            except BaseException as error:  # noqa: BLE001 (a rule can raise anything)
                self._report_error(job, error if isinstance(error, Exception) else WorkflowError(repr(error)))
            else:
                self.report_job_success(SubmittedJobInfo(job))


def _needs_snakemake(job: Any) -> bool:
    """Returns true if Snakemake has work to do beside the job's command, in the same place."""
    return bool(job.is_group() or job.is_run or job.is_shadow or job.is_notebook or job.is_cwl or job.benchmark)
