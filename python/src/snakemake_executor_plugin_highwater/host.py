"""Limits the jobs that run beside Snakemake, outside Highwater, to the cores of this host."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Host:
    def __init__(self, cores: int | None) -> None:
        self._cores = cores or len(os.sched_getaffinity(0))
        self._changed = threading.Condition()
        self._threads: dict[Any, int] = {}

    def running(self) -> list[Any]:
        with self._changed:
            return list(self._threads)

    @contextmanager
    def turn(self, job: Any) -> Iterator[None]:
        """Waits until the job's threads are free, and holds them."""
        threads = min(job.threads, self._cores)
        with self._changed:
            self._changed.wait_for(lambda: sum(self._threads.values()) + threads <= self._cores)
            self._threads[job] = threads
        try:
            yield
        finally:
            with self._changed:
                self._threads.pop(job, None)
                self._changed.notify_all()
