"""The open run of an engine that has a thread for each job."""

import dataclasses
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Literal

from highwater.errors import HighwaterError
from highwater.jobs import Job
from highwater.open_run import OpenRun
from highwater.status import JobStatus

# A scatter starts a thousand threads at once, and each request takes a socket.
_MOST_REQUESTS = 8


class Session:
    """Opens a run. Call `finish` at its end."""

    def __init__(self, pipeline: str, *, memory: str | None = None, cpus: float | None = None) -> None:
        self.run = OpenRun(pipeline, memory=memory, cpus=cpus)
        try:
            nodes = self.run.request("GET", ["nodes"])["nodes"]
        except BaseException:
            self.run.release()
            raise
        # A cluster that starts its nodes on demand may have none yet.
        self.most_cpus: float | None = max((node["cpus"] for node in nodes), default=None)
        self.most_bytes: int | None = max((node["memory_bytes"] for node in nodes), default=None)
        self.has_gpus = any(node["resources"].get("gpu") for node in nodes)
        if cpus is not None:
            self.most_cpus = min(cpus, self.most_cpus or cpus)
        self._requests = threading.Semaphore(_MOST_REQUESTS)

    def submit(self, job: Job) -> Future[JobStatus]:
        """Adds a job, and returns its end. A job that wants more cpus than any node has gets a whole node's."""
        if job.cpus and self.most_cpus and job.cpus > self.most_cpus:
            job = dataclasses.replace(job, cpus=self.most_cpus)
        with self._requests:
            return self.run.start_job(job)

    def log(self, status: JobStatus) -> bytes:
        """Returns what a job has printed in its last attempt. A log that is out of reach does not fail the job."""
        if status.last_attempt is None:
            return b""
        try:
            with self._requests:
                return self.run.log(status.name)
        except HighwaterError as error:
            return f"The output of {status.name} could not be fetched: {error}\n".encode()

    def finish(self, verdict: Literal["succeeded", "failed"] | None, *, quiet: bool = False) -> None:
        """Ends the run, and prints its usage. Without a verdict, the run is cancelled."""
        try:
            # The engine's own result stands, even if the coordinator has gone by now.
            with suppress(HighwaterError):
                if verdict is None:
                    self.run.cancel()
                else:
                    self.run.close(verdict)
                self.run.wait()
                if not quiet:
                    print(self.run.usage().text.rstrip("\n"), file=sys.stderr)
        finally:
            self.run.release()
