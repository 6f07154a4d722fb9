"""Runs a task's command as a job, whatever container it has."""

import concurrent.futures
import logging
import os
import shlex
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from WDL import Error
from WDL.runtime.backend.cli_subprocess import SubprocessBase
from WDL.runtime.config import Loader
from WDL.runtime.error import CommandFailed, Terminated

from highwater.errors import HighwaterError
from highwater.staged import Command, ExitRule, Needs, Session, StagedJob
from highwater.status import JobStatus
from highwater.wdl.run import RUN, Call

_POLL_S = 0.5
# Docker gives this for a container that was killed for its memory, and miniwdl says so.
_KILLED = 137


class JobTask(SubprocessBase):
    """A subclass says how the command is started."""

    @classmethod
    def detect_resource_limits(cls, cfg: Loader, logger: logging.Logger) -> dict[str, int]:
        """miniwdl lowers a task's `cpu` and `memory` to these. They are the largest node's, if there is a node yet."""
        session = RUN.session(cfg, logger)
        if session.most_cpus and session.most_bytes:
            return {"cpu": max(1, int(session.most_cpus)), "mem_bytes": session.most_bytes}
        return {"cpu": 1 << 10, "mem_bytes": 1 << 44}

    @property
    def call(self) -> Call | None:
        """It is `None` if the configuration has disabled Highwater's plugins."""
        return RUN.calls.get(self.host_dir)

    @abstractmethod
    def command(self, logger: logging.Logger, cleanup: ExitStack) -> tuple[Command, list[str]]:
        """Returns what to run, and the folders besides the working directory that it may write to."""

    def in_container(self, runtime: list[str]) -> Command:
        """Returns the command that runs the task under a container runtime that has miniwdl's mounts."""
        shell = self.cfg.get("task_runtime", "command_shell")
        return Command(
            argv=[*runtime, "/bin/sh", "-c", f"{shell} ../command >> ../stdout.txt 2>> ../stderr.txt"],
            workdir=self.host_dir,
            redirects_itself=True,
        )

    def rule(self) -> str:
        return self.call.task.name if self.call else self.run_id.removeprefix("call-").split("-")[0]

    def needs(self, session: Session) -> Needs:
        return Needs(
            inputs={path.rstrip("/") for path in self.input_path_map},
            parameters=self.call.parameters if self.call else {},
            request_bytes=self.runtime_values.get("memory_reservation") or None,
            cpus=self.runtime_values.get("cpu", 1),
            gpus=int(self.runtime_values.get("gpu", False) and session.has_gpus),
        )

    def _run(self, logger: logging.Logger, terminating: Callable[[], bool], command: str) -> int:
        session = RUN.session(self.cfg, logger)
        if "memory_limit" in self.runtime_values:
            logger.warning("memory_limit_multiplier is ignored, since Highwater sets each task's cap")
        exports = [
            f"export {name}={shlex.quote(value)}\n" for name, value in self.runtime_values.get("env", {}).items()
        ]
        Path(self.host_dir, "command").write_text("".join(exports) + command)
        work, stdout, stderr = self.host_work_dir(), self.host_stdout_txt(), self.host_stderr_txt()  # type: ignore[no-untyped-call]
        with ExitStack() as cleanup:
            start, folders = self.command(logger, cleanup)
            start = replace(start, stdout=stdout, stderr=stderr, exit_rule=self._exits())
            copies = {
                os.path.join(work, os.path.relpath(inside, f"{self.container_dir}/work")): outside
                for outside, inside in self.input_path_map.items()
            }
            staged = StagedJob(start, self.needs(session), [work, *folders], copies, self.host_dir)
            cleanup.callback(staged.remove)
            try:
                status = self._await(session, staged, logger, terminating)
            except HighwaterError as error:
                raise Error.RuntimeError(f"Highwater: {error}") from error
            ending = staged.ending(status)
        if terminating() or status.state == "cancelled":
            raise Terminated()
        attempt = status.last_attempt
        facts = {"job": status.name, "attempts": status.attempts, "peak_bytes": attempt and attempt.peak_bytes}
        logger.info(f"Highwater job ended :: {', '.join(f'{name}: {value}' for name, value in facts.items())}")
        if status.state == "failed":
            # If the task has said nothing, the log has only what the container runtime or the node has said.
            has_spoken = os.path.isfile(stderr) and os.path.getsize(stderr) > 0
            if not has_spoken and (said := session.log(status).decode(errors="replace").strip()):
                logger.error(said)
        if ending.exit_status is not None:
            return ending.exit_status
        # These are raised here, since `returnCodes` could accept any exit status.
        if attempt and attempt.outcome in ("out_of_memory", "gave_way"):
            raise CommandFailed(_KILLED, stderr, stdout, f"Highwater: {ending.problem}")
        raise Error.RuntimeError(f"Highwater: {ending.problem}")

    def _exits(self) -> ExitRule:
        codes = self.runtime_values.get("returnCodes", 0)
        return ExitRule(None if codes == "*" else codes if isinstance(codes, list) else [codes])

    def _await(
        self, session: Session, staged: StagedJob, logger: logging.Logger, terminating: Callable[[], bool]
    ) -> JobStatus:
        job = staged.job(self.rule(), RUN.job_name(self.call.path if self.call else self.run_id))
        end = session.submit(job)
        with self.poll_stderr_context(logger) as log_stderr, self.task_running_context():
            is_cancelled = False
            while not concurrent.futures.wait([end], _POLL_S).done:
                log_stderr()
                if terminating() and not is_cancelled:
                    session.run.cancel([str(job.name)])
                    is_cancelled = True
        return end.result()
