"""Runs cwltool's jobs side by side, each in a thread that waits for Highwater.

Only the main thread touches the workflow's state. The jobs' threads send it their results as events.
"""

import fcntl
import functools
import logging
import os
import queue
import resource
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any

import cwltool.command_line_tool
from cwltool.context import RuntimeContext
from cwltool.errors import WorkflowException
from cwltool.executors import SingleJobExecutor
from cwltool.job import JobBase
from cwltool.loghandler import _logger
from cwltool.process import Process
from cwltool.utils import DEFAULT_TMP_PREFIX, JobsGeneratorType

from highwater.cwl.launcher import Launcher
from highwater.errors import HighwaterError
from highwater.staged import Session

# An input or output object of CWL. The module that has cwltool's own name for this differs between its versions.
_Object = MutableMapping[str, Any]

# Each job that Highwater has, queued or running, takes a thread here.
_MOST_JOBS = 1000
# Outputs are collected by a few threads, since each thread that evaluates JavaScript keeps a Node.js process.
_COLLECTORS = 4


@dataclass(frozen=True, kw_only=True)
class Options:
    pipeline: str
    memory: str | None
    cpus: float | None
    most_jobs: int
    """The most jobs to hand to Highwater at a time, or 0 for the default."""
    quiet: bool


class HighwaterExecutor(SingleJobExecutor):
    """Opens its run when there is something to execute. Call `finish` afterwards."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options
        self._session: Session | None = None
        self._cleanup = ExitStack()

    def execute(
        self,
        process: Process,
        job_order_object: _Object,
        runtime_context: RuntimeContext,
        logger: logging.Logger = _logger,
    ) -> tuple[_Object | None, str]:
        if not runtime_context.validate_only and not self._open().run.is_local:
            runtime_context = self._with_shared_folders(runtime_context)
        return super().execute(process, job_order_object, runtime_context, logger)

    def run_jobs(
        self, process: Process, job_order_object: _Object, logger: logging.Logger, runtime_context: RuntimeContext
    ) -> None:
        if runtime_context.validate_only:
            super().run_jobs(process, job_order_object, logger, runtime_context)
            return
        private = runtime_context.create_tmpdir()
        self._cleanup.callback(shutil.rmtree, private, ignore_errors=True)
        launcher = Launcher(self._open(), process, private)
        flight = _Flight(launcher, self._most_jobs(runtime_context), runtime_context.on_error == "stop")
        make_jobs = process.job

        def paced_jobs(*arguments: Any) -> Iterator[Any]:
            return flight.paced(make_jobs(*arguments), lambda: any(status != "success" for status in self.final_status))

        launcher.install()
        with flight:
            # cwltool's own loop runs each job that it is given. It is given jobs that only start a thread.
            process.job = paced_jobs  # type: ignore[method-assign,assignment]
            try:
                super().run_jobs(process, job_order_object, logger, runtime_context)
            finally:
                del process.job

    def finish(self, has_succeeded: bool | None) -> None:
        """Ends the run and prints its usage. `None` means that cwltool was interrupted."""
        with self._cleanup:
            if self._session is None:
                return
            if has_succeeded is None:
                # The jobs that are about to be cancelled have not failed.
                _logger.disabled = True
                self._session.finish(None, quiet=self._options.quiet)
            else:
                self._session.finish("succeeded" if has_succeeded else "failed", quiet=self._options.quiet)

    def _open(self) -> Session:
        if self._session is None:
            options = self._options
            try:
                self._session = Session(options.pipeline, memory=options.memory, cpus=options.cpus)
            except HighwaterError as error:
                raise WorkflowException(f"Highwater could not open a run: {error}") from error
            _logger.info("Highwater run %s", self._session.run.id)
        return self._session

    def _most_jobs(self, context: RuntimeContext) -> int:
        most = self._options.most_jobs if self._options.most_jobs > 0 else _MOST_JOBS
        if context.cachedir:
            # Each unfinished job holds its entry of the cache open.
            most = min(most, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        return most

    def _with_shared_folders(self, context: RuntimeContext) -> RuntimeContext:
        """A cluster's nodes do not see this machine's /tmp, so the default is a folder that they are likely to see."""
        context = context.copy()
        if context.tmpdir_prefix == DEFAULT_TMP_PREFIX:
            has_own_outdirs = context.tmp_outdir_prefix != DEFAULT_TMP_PREFIX
            parent = os.path.dirname(context.tmp_outdir_prefix) if has_own_outdirs else os.getcwd()
            shared = tempfile.mkdtemp(prefix="highwater-cwl-", dir=parent)
            context.tmpdir_prefix = shared + os.sep
            if not has_own_outdirs:
                context.tmp_outdir_prefix = context.tmpdir_prefix
            if context.rm_tmpdir and context.move_outputs != "leave":
                self._cleanup.callback(shutil.rmtree, shared, ignore_errors=True)
        # cwltool downloads remote inputs into Python's folder for temporary files.
        tempfile.tempdir = os.path.dirname(context.tmpdir_prefix)
        return context


class _Flight:
    """The jobs that have been started and have not ended. Leaving its block waits for them, unless on an interrupt."""

    def __init__(self, launcher: Launcher, most_jobs: int, stops_on_error: bool) -> None:
        self._launcher = launcher
        self._most_jobs = most_jobs
        self._stops_on_error = stops_on_error
        self._unfinished = 0
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._errors: list[BaseException] = []
        self._collectors = ThreadPoolExecutor(_COLLECTORS)
        self._lock_cache_entry = vars(cwltool.command_line_tool)["shared_file_lock"]

    def __enter__(self) -> None:
        vars(cwltool.command_line_tool)["shared_file_lock"] = self._await_cache_entry

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: object) -> None:
        try:
            if error is None or isinstance(error, Exception):
                if error:
                    self._launcher.stop()
                self._land()
        finally:
            vars(cwltool.command_line_tool)["shared_file_lock"] = self._lock_cache_entry
            self._collectors.shutdown(wait=False, cancel_futures=True)

    def paced(self, jobs: JobsGeneratorType, has_failed: Callable[[], bool]) -> Iterator[Any]:
        """Passes the jobs on. Where cwltool has none ready, which it says with `None`, it waits for one to end."""
        for job in jobs:
            if job is None and self._unfinished:
                self._handle_events(wait=True)
            else:
                while self._unfinished >= self._most_jobs:
                    self._handle_events(wait=True)
                if isinstance(job, JobBase):
                    job.run = functools.partial(self._start, job)  # type: ignore[method-assign]
                yield job
                self._handle_events(wait=False)
            if self._errors:
                raise self._errors[0]
        # A workflow also fails without a failed job, for example in an expression.
        if self._stops_on_error and has_failed():
            self._launcher.stop()
        self._land()
        if self._errors:
            raise self._errors[0]

    def _land(self) -> None:
        while self._unfinished:
            self._handle_events(wait=True)

    def _handle_events(self, *, wait: bool) -> None:
        if wait:
            self._events.get()()
        while not self._events.empty():
            self._events.get()()

    def _await_cache_entry(self, entry: IO[Any]) -> None:
        """An entry of --cachedir may be locked by an equal job of this run, whose end only this thread can handle."""
        while self._unfinished:
            try:
                fcntl.flock(entry, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                self._handle_events(wait=True)
        self._lock_cache_entry(entry)

    def _start(self, job: JobBase, context: RuntimeContext) -> None:
        if context.research_obj is not None:
            # cwltool's record of provenance follows one job at a time.
            self._launcher.run(job, context)
            return
        collect, report = job.collect_outputs, job.output_callback
        assert report is not None

        def report_later(outputs: _Object | None, status: str) -> None:
            if status != "success" and self._stops_on_error:
                self._launcher.stop()
            self._events.put(functools.partial(report, outputs, status))

        job.collect_outputs = lambda folder, status: self._collectors.submit(collect, folder, status).result()
        job.output_callback = report_later
        self._unfinished += 1
        threading.Thread(target=self._run, args=(job, context), name=job.name, daemon=True).start()

    def _run(self, job: JobBase, context: RuntimeContext) -> None:
        try:
            self._launcher.run(job, context)
        except BaseException as error:  # noqa: BLE001 (The main thread raises it.)
            self._errors.append(error)
        finally:
            self._events.put(self._count_end)

    def _count_end(self) -> None:
        self._unfinished -= 1
