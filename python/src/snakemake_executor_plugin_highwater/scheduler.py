"""Adjusts Snakemake's scheduler, which has no public way to leave a resource to its executor or to take a job back."""

import sys
from contextlib import suppress
from typing import Any

from snakemake.io import is_flagged

from snakemake_executor_plugin_highwater import versions

_LEAST_CORES_AHEAD = 16


class Scheduler:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._scheduler = workflow.scheduler
        self._cores: int = self._scheduler.global_resources["_cores"]
        self._has_priorities = bool(workflow.scheduling_settings.prioritytargets) or any(
            rule.priority for rule in workflow.rules
        )
        self._has_temp_files = any(is_flagged(file, "temp") for rule in workflow.rules for file in rule.output)

    def stop_counting_memory(self) -> None:
        """Snakemake would add up the jobs' requests against `--resources mem_mb`."""
        with self._scheduler._lock:
            self._scheduler.global_resources.pop("mem_mb", None)
            self._scheduler.resources.pop("mem_mb", None)
        self._wake()

    def lift_default_rate_limit(self) -> None:
        """Snakemake starts at most 100 jobs a second, and its timer for that delays its exit. Another limit stays."""
        limiter = self._scheduler.job_rate_limiter
        if limiter and (limiter.max_jobs, limiter.timespan) == (100, 1):
            with self._scheduler._lock:
                self._scheduler.job_rate_limiter = None
                self._scheduler.resources["_job_count"] = sys.maxsize

    def fill(self, cpus: int) -> None:
        """Has Snakemake hand over enough jobs to keep so many cpus busy.

        With more jobs than can run, Highwater has a choice of what fits in memory, and no cpu waits for Snakemake. But
        a job that becomes ready then waits behind them, which would defeat priorities and keep temporary files longer.
        """
        if self._has_priorities:
            cores = cpus
        elif self._has_temp_files:
            cores = 2 * cpus
        else:
            cores = cpus + max(cpus, _LEAST_CORES_AHEAD)
        with self._scheduler._lock:
            # Under `--jobs`, Snakemake counts jobs and not cores.
            if self._cores == sys.maxsize or cores <= self._cores:
                return
            self._scheduler.resources["_cores"] += cores - self._cores
            self._cores = cores
        self._wake()

    def stop(self) -> None:
        """Has Snakemake start nothing more, and fail once its running jobs are accounted for."""
        self._scheduler.exit_gracefully()

    def take_back(self, job: Any) -> None:
        """Forgets a job of a stopping workflow. If it were reported as failed, its earlier results would be removed."""
        with self._scheduler._lock:
            self._scheduler.running.discard(job)
        self._wake()

    def settle_ended_jobs(self) -> None:
        """Records results and removes partial outputs, which Snakemake leaves undone when it is interrupted."""
        for jobs, error in ((self._scheduler._tofinish, False), (self._scheduler._toerror, True)):
            for job in self._scheduler.running.intersection(jobs):
                # Whatever goes wrong here, the job's outputs stay marked as incomplete or are absent.
                try:
                    versions.finish(self._workflow, job.postprocess(error=error))
                except Exception:  # noqa: BLE001
                    with suppress(Exception):
                        job.register()

    def _wake(self) -> None:
        self._scheduler._open_jobs.release()
