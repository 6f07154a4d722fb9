"""The ways to run a task: under Apptainer, under Docker, or on the node itself. `HighwaterBackend` chooses one."""

import configparser
import functools
import glob
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from importlib import resources
from typing import ClassVar

from WDL import Error
from WDL.runtime.backend.singularity import SingularityContainer
from WDL.runtime.config import Loader

from highwater.staged import Command, Needs, Session
from highwater.wdl.run import RUN, SECTION
from highwater.wdl.task import JobTask

# bubblewrap takes no more arguments than those of about 3,000 mounts.
_MOST_MOUNTS = 2500
# A task's command may use a path without quotes, as it safely can with the paths inside a container.
_PLAIN_PATH = re.compile(r"[\w/.,:+=@%-]+")
_DOCKER_DEFAULT_BYTES = 1 << 30
_IMAGE_LOCKS: dict[str | None, threading.Lock] = {}


class HighwaterBackend:
    """miniwdl sets this class up once, and then calls it for each task."""

    _chosen: ClassVar[type[JobTask]]

    @classmethod
    def global_init(cls, cfg: Loader, logger: logging.Logger) -> None:
        setting = cfg.get(SECTION, "containers", "auto")
        ways: dict[str, type[JobTask]] = {"apptainer": ApptainerTask, "docker": DockerTask, "none": NodeTask}
        if setting != "auto" and setting not in ways:
            raise Error.RuntimeError(
                f"[highwater] containers is {setting}, but must be auto, apptainer, docker or none"
            )
        if cfg.get_list("singularity", "exe") == ["singularity"] and not shutil.which("singularity"):
            cfg.override({"singularity": {"exe": ["apptainer"]}})
        has_apptainer = shutil.which(cfg.get_list("singularity", "exe")[0]) is not None
        cls._chosen = ways.get(setting, ApptainerTask if has_apptainer else ImagelessTask)
        cls._chosen.global_init(cfg, logger)

    def __new__(cls, cfg: Loader, run_id: str, host_dir: str) -> JobTask:  # type: ignore[misc]
        return cls._chosen(cfg, run_id, host_dir)


def _refuse_dockerfile(task: JobTask) -> None:
    if "inlineDockerfile" in task.runtime_values:
        raise Error.RuntimeError(
            f"{task.rule()} has an inlineDockerfile, which Highwater does not build. Build it, and name the image"
        )


class ApptainerTask(JobTask, SingularityContainer):
    """Runs a task with the pull, the options and the mounts of miniwdl's own backend for Singularity."""

    @classmethod
    def global_init(cls, cfg: Loader, logger: logging.Logger) -> None:
        super().global_init(cfg, logger)
        # Without a cache, miniwdl would pull an image again for each task, into a /tmp that other nodes do not see.
        cls.image_cache_dir = cls.image_cache_dir or RUN.image_folder()

    def command(self, logger: logging.Logger, cleanup: ExitStack) -> tuple[Command, list[str]]:
        _refuse_dockerfile(self)
        runtime = self._run_invocation(logger, cleanup, self._pull(logger, cleanup))
        # miniwdl has just made this folder, which has the container's /tmp and /var/tmp.
        [scratch] = glob.glob(os.path.join(glob.escape(self.host_dir), "_singularity_tmpdir_*"))
        return replace(self.in_container(runtime), apptainer_tmp=os.path.join(scratch, "tmp")), [scratch]

    def _pull(self, logger: logging.Logger, cleanup: ExitStack) -> str:
        # miniwdl takes an image's file for complete as soon as it exists, so no task may look for it during its pull.
        with _IMAGE_LOCKS.setdefault(self.runtime_values.get("docker"), threading.Lock()):
            return super()._pull(logger, cleanup)


class DockerTask(JobTask):
    """Runs a task with `docker run`. The container is outside the job's cgroup, so its request is simply reserved."""

    @classmethod
    def global_init(cls, cfg: Loader, logger: logging.Logger) -> None:
        logger.warning("Highwater cannot measure or cap memory under Docker, so each task reserves its runtime.memory")

    @property
    def cli_name(self) -> str:
        return "docker"

    def command(self, logger: logging.Logger, cleanup: ExitStack) -> tuple[Command, list[str]]:
        _refuse_dockerfile(self)
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="_docker_", dir=self.host_dir))
        id_file = os.path.join(folder, "id")
        *options, image = self._run_invocation(logger, cleanup, self._pull_invocation(logger, cleanup)[0])
        runtime = [*options, f"--cidfile={id_file}", "--", image]
        return replace(self.in_container(runtime), container_id_file=id_file), []

    def _run_invocation(self, logger: logging.Logger, cleanup: ExitStack, image: str) -> list[str]:
        # As root, the container would leave files that the user cannot remove.
        words = ["docker", "run", "--rm", "--entrypoint=", f"--user={os.geteuid()}:{os.getegid()}"]
        words.append(f"--workdir={self.container_dir}/work")
        for inside, outside, is_writable in self.prepare_mounts():
            cells = ["type=bind", f"source={outside}", f"target={inside}", *([] if is_writable else ["readonly"])]
            words.append("--mount=" + ",".join('"{}"'.format(cell.replace('"', '""')) for cell in cells))
        return [*words, image]

    def rule(self) -> str:
        # What is measured is only Docker's client, which must not be learned as the task's need.
        return f"{super().rule()}.docker"

    def needs(self, session: Session) -> Needs:
        needs = super().needs(session)
        return replace(needs, request_bytes=needs.request_bytes or _DOCKER_DEFAULT_BYTES, gpus=0, restart=False)


class NodeTask(JobTask):
    """Runs a task with the node's own programs, in the task's folder.

    Its inputs are mounted read-only by bubblewrap, or else copied. They are never links: a task could then overwrite
    an input, and `find`, `cp -r` and `tar` would give other results than in a container.
    """

    @classmethod
    def global_init(cls, cfg: Loader, logger: logging.Logger) -> None:
        logger.warning("Tasks run without a container, with the programs of the node and this shell's environment")
        if not _bubblewrap_works():
            logger.warning("Each task gets copies of its inputs. To have them mounted instead, install bubblewrap")

    def __init__(self, cfg: Loader, run_id: str, host_dir: str) -> None:
        super().__init__(cfg, run_id, host_dir)
        self.container_dir = os.path.realpath(host_dir)
        if not _PLAIN_PATH.fullmatch(self.container_dir):
            raise Error.RuntimeError(
                f"Without a container, the path {self.container_dir} would be part of the task's command, where a "
                "shell would misread it. Give --dir a folder without spaces or other special characters"
            )

    @property
    def cli_name(self) -> str:
        return "bwrap"

    def host_work_dir(self) -> str:
        # The command has this path in it, so every try must have the same one.
        return os.path.join(self.host_dir, "work")

    def reset(self, logger: logging.Logger) -> None:
        if os.path.isdir(self.host_work_dir()):
            os.rename(self.host_work_dir(), f"{self.host_work_dir()}.try{self.try_counter}")
        super().reset(logger)
        # The new try has no copies of its inputs yet, which older versions of miniwdl do not note.
        self._bind_input_files = True

    def command(self, logger: logging.Logger, cleanup: ExitStack) -> tuple[Command, list[str]]:
        runtime = self._run_invocation(logger, cleanup, "")
        shell = shlex.split(self.cfg.get("task_runtime", "command_shell"))
        workdir = os.path.join(self.container_dir, "work")
        return Command(argv=[*runtime, *shell, "../command"], workdir=workdir), []

    def _run_invocation(self, logger: logging.Logger, cleanup: ExitStack, image: str) -> list[str]:
        if not self._bind_input_files or not self.input_path_map:
            return []
        if not _bubblewrap_works() or len(self.input_path_map) > _MOST_MOUNTS:
            self.copy_input_files(logger)
            cleanup.callback(shutil.rmtree, os.path.join(self.host_work_dir(), "_miniwdl_inputs"), ignore_errors=True)
            return []
        inputs = {path.rstrip("/") for path in self.input_path_map_rev}
        mounts = [(outside, inside) for inside, outside, _ in self.prepare_mounts() if inside in inputs]
        return ["bwrap", "--dev-bind", "/", "/", *(word for mount in mounts for word in ("--ro-bind", *mount))]


class ImagelessTask(NodeTask):
    """Where there is no container runtime, this runs a task on the node only if the task has not asked for an image."""

    def command(self, logger: logging.Logger, cleanup: ExitStack) -> tuple[Command, list[str]]:
        _refuse_dockerfile(self)
        image = self.runtime_values.get("docker", "*")
        is_written = self.call is None or not {"docker", "container"}.isdisjoint(self.call.task.runtime)
        if image != "*" and (is_written or image != _default_image()):
            raise Error.RuntimeError(
                f"{self.rule()} asks for the image {image}, but Apptainer is not on the PATH. Install it, or set "
                "MINIWDL__HIGHWATER__CONTAINERS to docker, or to none to use the node's own programs for all tasks"
            )
        return super().command(logger, cleanup)


@functools.cache
def _default_image() -> str | None:
    """Returns the image that miniwdl gives a task when neither the task nor the user has named one."""
    defaults = configparser.ConfigParser()
    defaults.read_string((resources.files("WDL.runtime") / "config_templates" / "default.cfg").read_text())
    image: str | None = json.loads(defaults["task_runtime"]["defaults"]).get("docker")
    return image


@functools.cache
def _bubblewrap_works() -> bool:
    try:
        return (
            subprocess.run(["bwrap", "--dev-bind", "/", "/", "true"], capture_output=True, check=False).returncode == 0
        )
    except OSError:
        return False
