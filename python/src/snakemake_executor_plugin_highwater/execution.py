"""One try of a Snakemake job, from its command to the words that say how it ended."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from snakemake.logging import logger

import highwater
from snakemake_executor_plugin_highwater import prelude
from snakemake_executor_plugin_highwater.description import describe
from snakemake_executor_plugin_highwater.files import JobFiles
from snakemake_executor_plugin_highwater.session import NeverStarted, Session


class Execution:
    def __init__(self, session: Session, workflow: Any, job: Any) -> None:
        self._session, self._workflow, self.job = session, workflow, job
        self._stem = session.new_stem()
        self.files = JobFiles(workflow, job, self._stem)
        self.shadow_prefix: Path | None = None
        # Snakemake wraps whatever a rule raises, so what has happened is noted here.
        self.has_had_command = False
        self.never_started = False
        self.was_withdrawn = False
        self.ended_at: datetime | None = None
        self.lost_because: highwater.HighwaterError | None = None

    def use_own_shadow_prefix(self) -> Path:
        """An attempt that is killed leaves its shadow folder, which can be removed only if its place is known."""
        name = f"highwater-{self._session.run.id}-{self._stem.name}"
        self.shadow_prefix = Path(self._workflow.persistence.shadow_path, name).absolute()
        return self.shadow_prefix

    def run_command(self, argv: Sequence[str], environment: Mapping[str, str]) -> int:
        """Runs the job's command under Highwater, and returns its exit status as `Popen.wait` would."""
        is_first, self.has_had_command = not self.has_had_command, True
        if is_first:
            self.files.copy_updated_outputs()
        job, lines = self._description(), self._waiting_lines() + (self.files.prelude() if is_first else [])
        if not is_first:
            # A rule's later command builds on the files of its first, so it cannot be started afresh.
            job = dataclasses.replace(job, restart=False, remove_before_restart=[])
        try:
            status = self._session.execute(job, argv, environment, lines)
        except NeverStarted:
            self.never_started = is_first
            raise
        except (highwater.Unreachable, highwater.RunEnded) as error:
            self.lost_because = error
            raise
        last = status.last_attempt
        self.ended_at = last.ended_at if last else None
        self.was_withdrawn = status.state == "cancelled" and self._session.is_stopping
        if not self.was_withdrawn and not self._session.is_cancelled:
            self._explain(status)
        if status.succeeded:
            return 0
        return (last and (last.exit_code or -(last.signal or 0))) or 1

    def clean_up(self) -> None:
        self.files.remove_copies()
        if self.shadow_prefix and not self._workflow.execution_settings.keep_incomplete:
            shutil.rmtree(self.shadow_prefix, ignore_errors=True)

    def _description(self) -> highwater.Job:
        nodes, is_local = self._session.nodes, self._session.run.is_local
        # On this machine a job sees the devices that Snakemake does, as it would under the local executor.
        job = describe(self.job, [] if is_local else nodes.resources)
        if not is_local and nodes.most_cpus and job.cpus:
            job = dataclasses.replace(job, cpus=min(job.cpus, nodes.most_cpus))
        leftovers = self.files.to_remove_before_restart() + ([str(self.shadow_prefix)] if self.shadow_prefix else [])
        return dataclasses.replace(job, remove_before_restart=leftovers)

    def _waiting_lines(self) -> list[str]:
        """Returns the lines that make up for the node not being the host on which Snakemake has prepared the job."""
        if self._session.run.is_local:
            return []
        inputs = [str(file) for file in self.job.input if not file.is_storage]
        return prelude.make_tmpdir() + prelude.wait_for(inputs, self._workflow.execution_settings.latency_wait)

    def _explain(self, status: highwater.JobStatus) -> None:
        """Says what Snakemake's own messages cannot."""
        last = status.last_attempt
        if status.attempts > 1:
            logger.info(f"Highwater started {status.name} {status.attempts} times: {self._restart_reasons(status)}.")
        for notice in last.notices if last else []:
            logger.warning(f"Highwater: {status.name}: {notice}")
        if status.succeeded:
            return
        reason = status.reason or (last and last.reason) or status.state
        if last and last.outcome == "out_of_memory" and (bound_mb := self._session.memory_bound_mb):
            reason += f". All jobs together may have {bound_mb} MB, by --resources mem_mb"
        elif status.attempts > 1:
            reason += ". If a file that its earlier attempt left was in its way, declare that as a temp() output"
        logger.error(f"Highwater: {status.name}: {reason}")

    def _restart_reasons(self, status: highwater.JobStatus) -> str:
        run = self._session.run
        task = highwater.Task.from_json(run.request("GET", ["runs", run.id, "tasks", status.name]))
        outcomes = [(attempt.outcome or "lost").replace("_", " ") for attempt in task.attempts]
        return ", then ".join(outcomes)
