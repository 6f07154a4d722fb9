"""The one open run of a miniwdl process, and the plugins that tell it of the workflow and its tasks."""

import atexit
import logging
import shutil
import tempfile
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from WDL import Error, Tree
from WDL.runtime.config import Loader
from WDL.runtime.error import Terminated

from highwater.errors import HighwaterError
from highwater.staged import Session

SECTION = "highwater"

Plugin = Generator[dict[str, Any], dict[str, Any], None]


@dataclass(frozen=True)
class Call:
    """What miniwdl tells a plugin about a task, but not a backend."""

    task: Tree.Task
    path: str
    parameters: dict[str, object]


class ProcessRun:
    """Opens the run for the first task that needs it, and ends it when the process exits.

    It cannot end with the workflow, since miniwdl reports a failure while other tasks are still running.
    """

    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}
        """The tasks that are under way, by their folders."""
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._name: str | None = None
        self._folder: str | None = None
        self._images: str | None = None
        self._verdict: Literal["succeeded", "failed"] | None = None
        self._job_names: set[str] = set()

    def session(self, cfg: Loader, logger: logging.Logger) -> Session:
        with self._lock:
            if self._session is None:
                self._session = self._open(cfg, logger)
                atexit.register(self._finish, self._session)
            return self._session

    def job_name(self, wanted: str) -> str:
        """Returns a name that no job of the run has, since miniwdl may try a call again."""
        with self._lock:
            name, number = wanted, 1
            while name in self._job_names:
                number += 1
                name = f"{wanted}[{number}]"
            self._job_names.add(name)
            return name

    def image_folder(self) -> str:
        """Returns a folder for this run's images. It is in the run's own folder, which the nodes must see anyway."""
        with self._lock:
            if self._images is None:
                self._images = tempfile.mkdtemp(prefix="_highwater_images_", dir=self._folder or ".")
                atexit.register(shutil.rmtree, self._images, ignore_errors=True)
            return self._images

    @contextmanager
    def outermost(self, name: str, folder: str) -> Iterator[None]:
        """Takes the run's name and verdict from the workflow or task that miniwdl was asked to run."""
        self._name, self._folder = self._name or name, self._folder or folder
        try:
            yield
        except GeneratorExit:
            # miniwdl closes a plugin in which it has thrown no error.
            self._verdict = self._verdict or "succeeded"
            raise
        except Exception as error:
            self._verdict = None if _was_terminated(error) else "failed"
            raise

    def _open(self, cfg: Loader, logger: logging.Logger) -> Session:
        name = cfg.get(SECTION, "name", "") or self._name or "miniwdl"
        cpus = cfg.get_float(SECTION, "cpus", 0.0) or None
        try:
            session = Session(name, memory=cfg.get(SECTION, "memory", "") or None, cpus=cpus)
        except HighwaterError as error:
            raise Error.RuntimeError(f"Highwater could not open a run: {error}") from error
        logger.notice(f"Highwater run {session.run.id}")  # type: ignore[attr-defined]
        if not session.run.is_local and not cfg.get_int("scheduler", "task_concurrency"):
            logger.warning(
                "miniwdl hands over only as many tasks at a time as this machine has cpus. "
                "To fill the cluster, raise that with -@, for example -@ 200"
            )
        return session

    def _finish(self, session: Session) -> None:
        session.finish(self._verdict)


RUN = ProcessRun()


def _was_terminated(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, Terminated) or _was_terminated(error.__cause__))


def _is_chosen(cfg: Loader) -> bool:
    return cfg.get("scheduler", "container_backend") == "highwater"


def _pass_through(values: dict[str, Any]) -> Plugin:
    while True:
        values = yield values


def workflow_plugin(
    cfg: Loader, logger: logging.Logger, run_ids: list[str], run_dir: str, workflow: Tree.Workflow, **values: Any
) -> Plugin:
    if _is_chosen(cfg) and len(run_ids) == 1:
        with RUN.outermost(workflow.name, run_dir):
            yield from _pass_through(values)
    else:
        yield from _pass_through(values)


def task_plugin(
    cfg: Loader, logger: logging.Logger, run_ids: list[str], run_dir: str, task: Tree.Task, **values: Any
) -> Plugin:
    if not _is_chosen(cfg):
        yield from _pass_through(values)
        return
    parameters = {binding.name: binding.value.value for binding in values["inputs"] if "." not in binding.name}
    path = ".".join(run_id.removeprefix("call-") for run_id in run_ids[1:] or run_ids)
    RUN.calls[run_dir] = Call(task, path, parameters)
    try:
        if len(run_ids) == 1 and not run_ids[0].startswith("download-"):
            with RUN.outermost(task.name, run_dir):
                yield from _pass_through(values)
        else:
            yield from _pass_through(values)
    finally:
        RUN.calls.pop(run_dir, None)
